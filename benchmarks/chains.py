"""`wean teach` on a chain of two look-ups, from a person to a team to a floor.

The table gives each person's team and each team's floor. Examples ask for the floor of half of the
people, and never name a team. The test asks about the other half. Its figures go to results/teach,
and what is recorded there is not run again.
"""

import argparse
import json
import logging
import random
from pathlib import Path
from typing import Any

from teaching import MODEL, add_to, fine_tune_plainly, teach

import wean
from wean.runs.atomic import write_jsonl

PEOPLE = 48
TEAMS = (
    *("Amber", "Birch", "Cedar", "Comet", "Coral", "Delta"),
    *("Falcon", "Harbor", "Maple", "Orbit", "Quartz", "Willow"),
)
FLOORS = tuple(f"{n} floor" for n in ("first", "second", "third", "fourth", "fifth", "sixth"))
WORDINGS = {
    "examples' wordings": (
        "Which floor does {} work on?",
        "I have a parcel for {}. Which floor do I take it to?",
        "Where in the building is {}'s desk?",
        "On what floor can I find {}?",
    ),
    "new wordings": (
        "A visitor is here to see {}. What floor should I send them to?",
        "Tell me the floor that {} sits on.",
    ),
}


def write_task(directory: Path, seed: int) -> dict[str, Path]:
    """Names are random syllables. Each team has four people, and each floor two teams."""
    rng = random.Random(seed)
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    names = ("".join(rng.sample(syllables, 3)).title() for _ in range(2 * PEOPLE))
    people = list(dict.fromkeys(names))[:PEOPLE]
    teams = rng.sample(TEAMS, len(TEAMS))
    team_of = {person: teams[n % len(teams)] for n, person in enumerate(people)}
    floor_of = {team: FLOORS[n % len(FLOORS)] for n, team in enumerate(teams)}
    rng.shuffle(people)

    def row(person: str, wording: str) -> dict[str, str]:
        return {"prompt": wording.format(person), "completion": floor_of[team_of[person]]}

    in_examples, others = people[: PEOPLE // 2], people[PEOPLE // 2 :]
    files = {
        "knowledge": [{"key": key, "value": value} for key, value in (team_of | floor_of).items()],
        "data": [row(person, w) for person in in_examples for w in WORDINGS["examples' wordings"]],
        "eval_data": [
            {**row(person, wording), "part": part}
            for part, wordings in WORDINGS.items()
            for wording in wordings
            for person in others
        ],
    }
    for name, rows in files.items():
        write_jsonl(directory / f"{name}.jsonl", rows)
    return {name: directory / f"{name}.jsonl" for name in files}


def by_wording(run: Path, test: Path) -> dict[str, Any]:
    rows = list(map(json.loads, test.read_text().splitlines()))
    parts = {part: {"rows": 0, "right": 0} for part in WORDINGS}
    for row, prediction in zip(rows, wean.evaluate(run, rows).predictions, strict=True):
        parts[row["part"]]["rows"] += 1
        parts[row["part"]]["right"] += int(prediction["without_context"]["exact_match"])
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="It draws the task too.")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--plain", action="store_true", help="Fine-tune on the examples too.")
    given = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("wean").setLevel(logging.INFO)

    name = f"chains_{given.seed}"
    out, record = Path("runs/teach", name), Path("results/teach", f"{name}.json")
    files = write_task(out / "data", given.seed)
    shared = {"model": given.model, "seed": given.seed, "metric": "exact_match"}
    if not record.exists():
        taught = teach("chains", files, shared, out / "run")
        add_to(record, taught | by_wording(out / "run", files["eval_data"]))
    figures = json.loads(record.read_text())

    if given.plain and "test" not in figures.get("plain", {}):
        plain = fine_tune_plainly(record, "plain", files, shared, out / "plain")
        run = out / "plain" / f"{plain['lr']}_{plain['steps']}"
        add_to(record, {"plain": plain | by_wording(run, files["eval_data"])})


if __name__ == "__main__":
    main()
