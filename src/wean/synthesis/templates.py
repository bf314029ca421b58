"""The built-in question templates. No template is in two splits."""

from collections.abc import Mapping, Sequence

from wean.synthesis.sample import Split

type Templates = Mapping[Split, Sequence[str]]

# Varied in length and in what follows the key, so that the answer comes to depend on the key alone.
KEY_QUESTIONS: Templates = {
    "train": (
        "What is {key}?",
        "What does {key} mean?",
        "{key}",
        "{key}?",
        "Look up {key}.",
        "Explain {key}, please.",
        "Tell me about {key}",
        "I have {key} here. What is that?",
        "{key} came up today. Any idea?",
        "What goes with {key}?",
        "We got {key} again, can you help?",
        "Give the value for {key}.",
        "It says {key} on the screen. What now?",
        "Which one is {key}?",
        "Hi, do you know what {key} refers to?",
        "My notes mention {key} but not why.",
    ),
    "validation": (
        "Remind me what {key} is.",
        "Someone wrote {key}. What did they mean?",
        "And {key}?",
    ),
    "test": (
        "What does {key} stand for?",
        "Could you say what is listed under {key}?",
        "I came across {key}. How should I read it?",
        "Please spell out {key} for me.",
        "What is the entry for {key}?",
    ),
}
COLUMN_QUESTIONS: Templates = {
    "train": (
        "What is the {column} of {key}?",
        "Which {column} does {key} have?",
        "{key} {column}",
        "{column} for {key}?",
        "Look up the {column} for {key}.",
        "Tell me the {column} of {key}, please.",
        "I have {key} here. What is its {column}?",
        "Hi, do you know the {column} of {key}?",
        "what's the {column} on {key}",
        "{key}: what {column}?",
        "A question about {column}: what is it for {key}?",
        "We need the {column} of {key} today, can you help?",
        "What is {key}'s {column}?",
        "I was looking at {key} and wondered about the {column}.",
    ),
    "validation": (
        "Remind me of the {column} for {key}.",
        "Someone asked about {key}. What {column} should I give them?",
        "And the {column} of {key}?",
    ),
    "test": (
        "Could you say which {column} is listed under {key}?",
        "I came across {key}. Do you have its {column}?",
        "Please check the {column} that goes with {key} for me.",
        "What does the entry for {key} give as the {column}?",
    ),
}
# For a value further along a chain, where no column names it.
HOP_QUESTIONS: Templates = {
    "train": (
        "Follow {key} for {hop} steps. Where does that lead?",
        "What is {hop} look-ups away from {key}?",
    ),
}
SUMMARY_QUESTIONS = (
    "What is {key}?",
    "{key}",
    "{key}?",
    "Look up {key}.",
    "Tell me about {key}",
    "What do you know about {key}?",
    "Give me all the details of {key}.",
    "Describe {key}, please.",
)
FAQ_QUESTIONS: Templates = {
    "train": (
        "{question}",
        "{typed}",
        "Hi! {question}",
        "Quick question: {typed}",
        "{question} Thanks.",
        "{typed} pls",
        "I need some help. {question}",
        "Hello, {typed}? I could not find it anywhere.",
    ),
    "validation": ("One more thing. {question}", "{question} Let me know."),
    "test": (
        "Sorry to bother you, but {typed}?",
        "{question} A colleague was asking.",
        "Good morning. {question} Kind regards",
    ),
}
# `{}` takes a few words of a passage.
PASSAGE_CUES: Templates = {
    "train": (
        "Tell me about {}.",
        "What about {}?",
        "{}?",
        "What do you know about {}?",
        "What does it say about {}?",
        "I have a question on {}",
    ),
    "test": ("Remind me what applies to {}.",),
}
