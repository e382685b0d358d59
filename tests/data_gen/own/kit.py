import csv


def write_problems(path, rows, header=("question", "answer")):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


def products(count):
    pairs = [(a, b) for a in range(2, 60) for b in range(2, a)]
    return [(f"What is {a} times {b}?", a * b) for a, b in pairs[:count]]
