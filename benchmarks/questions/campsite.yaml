# Each fact, what may fill it in, and two ways to ask for that. No model trains on these questions.
Arriving:
  - fact: "Check-in begins at {}:00."
    values: [13, 14, 15, 16]
    questions: ["How early can we check in?", "From what time is check-in possible?"]
  - fact: "Pitches must be vacated by {}:30."
    values: [9, 10, 11]
    questions: ["By when do we have to vacate our pitch?", "What time must we leave the pitch?"]
  - fact: "The gate code is {}."
    values: [2816, 4473, 7059, 8392]
    questions: ["What do I type in at the gate?", "Which code opens the gate?"]
  - fact: "The speed limit on the site is {} km/h."
    values: [8, 12, 15]
    questions: ["How fast may I drive on the site?", "What's the speed limit?"]
  - fact: "The nearest bus is number {}."
    values: [41, 55, 69, 83]
    questions: ["Which bus stops near you?", "What number is the bus?"]
  - fact: "Reception is closed on {}s."
    values: [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday]
    questions: ["On which day is reception shut?", "When is there nobody at reception?"]
Prices:
  - fact: "A tent pitch costs {} euros a night."
    values: [17, 19, 21, 23]
    questions: ["How much is one night in a tent?", "What do you charge for a tent pitch?"]
  - fact: "A cabin costs {} euros a night."
    values: [61, 68, 75, 82]
    questions: ["What would we pay for a cabin?", "How expensive are the cabins?"]
  - fact: "Dogs cost {} euros extra."
    values: [3, 4, 5, 6]
    questions: ["What is the surcharge for a dog?", "How much more do I pay with my dog?"]
  - fact: "The deposit for a key is {} euros."
    values: [30, 35, 40]
    questions: ["How big is the key deposit?", "What deposit do you take for a key?"]
  - fact: "Canoes can be hired for {} euros an hour."
    values: [7, 9, 11]
    questions: ["What does renting a canoe cost?", "How much is an hour in a canoe?"]
  - fact: "Stays of over a week get {} percent off."
    values: [10, 20, 25]
    questions: ["How much do you take off for a long stay?", "What's the discount if we stay over a week?"]
Rules:
  - fact: "Quiet hours start at {}:00."
    values: [21, 22, 23]
    questions: ["From when do we have to be quiet?", "What time do the quiet hours begin?"]
  - fact: "At most {} people may share a pitch."
    values: [5, 6, 7]
    questions: ["How many of us can share one pitch?", "What's the most people on a pitch?"]
  - fact: "Fires are allowed only on the {}."
    values: [beach, terrace]
    questions: ["Where can we light a fire?", "In which place is a fire permitted?"]
  - fact: "Glass goes in the {} bin."
    values: [orange, yellow, purple, silver, green, black]
    questions: ["Which bin takes glass?", "What colour is the bin for glass bottles?"]
  - fact: "Bookings can be cancelled up to {} days ahead."
    values: [14, 18, 28]
    questions: ["How late may I cancel?", "How many days ahead must I cancel a booking?"]
  - fact: "Visitors must wear a {} wristband."
    values: [orange, yellow, purple, silver, green, black]
    questions: ["What colour wristband does a visitor get?", "What do visitors have to wear?"]
Facilities:
  - fact: "The wifi password is {}."
    values: [alder42, rowan42, hazel42, juniper42, larch42, maple42]
    questions: ["How do I get on the wifi?", "Which password does the wifi need?"]
  - fact: "The shower block is called {} House."
    values: [Alder, Rowan, Hazel, Juniper, Larch, Maple]
    questions: ["What's the name of the shower block?", "Which house has the showers?"]
  - fact: "The pool is {} metres long."
    values: [16, 24, 33]
    questions: ["How long is your swimming pool?", "What length is the pool?"]
  - fact: "The defibrillator is next to the {}."
    values: [laundry, playground]
    questions: ["Where is the defibrillator kept?", "Where would I find a defibrillator?"]
  - fact: "The pizza van comes on {}s."
    values: [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday]
    questions: ["Which day can we get pizza?", "When does the pizza van visit?"]
  - fact: "The lake is {} metres away."
    values: [250, 400, 650]
    questions: ["How far is it to the lake?", "What's the distance to the lake?"]
