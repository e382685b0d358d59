name: english
decimal_mark: "."
probe:
  addition: "Q: What is {a} plus {b}?\nA:"
  subtraction: "Q: What is {a} minus {b}?\nA:"
  comparison: "Q: Which is larger, {a} or {b}?\nA:"
  sorting: "Q: Sort from smallest: {list}\nA:"
training:
  addition:
    - "Add {a} and {b}.\nResult:"
    - "Find the sum of {a} and {b}.\nAnswer:"
    - "Increase {a} by {b}.\nSolution:"
  subtraction:
    - "Subtract {b} from {a}.\nResult:"
    - "Take {b} away from {a}.\nAnswer:"
    - "Decrease {a} by {b}.\nSolution:"
  comparison:
    - "Pick the greater of {a} and {b}.\nResult:"
    - "Of {a} and {b}, name the bigger number.\nAnswer:"
  sorting:
    - "Put in ascending order: {list}\nResult:"
    - "Arrange from lowest to highest: {list}\nAnswer:"
stem:
  kilometres_to_metres: ["Convert {a} km to metres.\nAnswer:"]
  metres_to_centimetres: ["Convert {a} m to centimetres.\nAnswer:"]
  hours_to_minutes: ["Convert {a} h to minutes.\nAnswer:"]
  speed: ["A train covers {a} km in {b} h. Find its speed in km/h.\nAnswer:"]
  distance: ["A car keeps to {a} km/h for {b} h. Find the distance in km.\nAnswer:"]
  percentage: ["Find {a}% of {b}.\nAnswer:"]
  density: ["A sample of {a} g takes up {b} ml. Find its density in g/ml.\nAnswer:"]
  force: ["A mass of {a} kg accelerates at {b} m/s². Find the force in N.\nAnswer:"]
  voltage: ["A current of {a} A flows through {b} Ω. Find the voltage in V.\nAnswer:"]
  moles: ["How many moles are in {a} g of a substance of {b} g/mol?\nAnswer:"]
prose:
  sentences:
    - "{person} {verb} {thing} {place}."
    - "{time}, {person} {verb} {thing}."
    - "{person} says that {person} {verb} {thing} {time}."
    - "What is {place}? It is {thing}."
    - "Which is larger, {thing} or {thing}?"
    - "{person} keeps {number} {things} {place}."
    - "{time}, {person} will sort {number} {things}, from smallest to largest."
    - "{thing} is {quality}, but {thing} is {quality}."
  words:
    person: [the baker, my sister, our teacher, a sailor, the old doctor, his neighbour, the gardener, a student, the driver, her friend]
    verb: [finds, carries, paints, sells, repairs, remembers, hides, wants, borrows, cleans]
    thing: [a red bicycle, the small boat, an old map, the wooden table, a new lamp, the heavy box, a green coat, the long ladder, a quiet clock, the blue kite]
    things: [apples, books, stones, letters, coins, pencils, candles, buttons]
    place: [in the garden, near the river, at the market, behind the school, on the bridge, under the window, in the kitchen, by the forest]
    time: [today, every morning, in winter, after dinner, on Sunday, at night, in the spring]
    quality: [cheap, beautiful, broken, useful, strange, wet, heavy, lost]
