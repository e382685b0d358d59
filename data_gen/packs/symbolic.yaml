name: symbolic
decimal_mark: "."
probe:
  addition: "{a} + {b} ="
  subtraction: "{a} - {b} ="
  comparison: "max({a}; {b}) ="
  sorting: "sort({list}) ="
training:
  addition: ["add({a}; {b}) =", "x = {a} + {b}\nx:"]
  subtraction: ["sub({a}; {b}) =", "x = {a} - {b}\nx:"]
  comparison: ["larger[{a}; {b}]:", "x = maximum[{a}; {b}]\nx:"]
  sorting: ["ascending[{list}]:", "x = sorted[{list}]\nx:"]
