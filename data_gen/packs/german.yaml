name: german
decimal_mark: ","
probe:
  addition: "Frage: Wie viel ist {a} plus {b}?\nAntwort:"
  subtraction: "Frage: Wie viel ist {a} minus {b}?\nAntwort:"
  comparison: "Frage: Welche Zahl ist größer, {a} oder {b}?\nAntwort:"
  sorting: "Frage: Sortiere aufsteigend: {list}\nAntwort:"
# No sentence ends in a number, because German reads "12." as "twelfth".
training:
  addition:
    - "Addiere {a} und {b}!\nErgebnis:"
    - "Wie lautet die Summe von {a} und {b}?\nLösung:"
    - "Zähle {a} und {b} zusammen.\nErgebnis:"
  subtraction:
    - "Subtrahiere {b} von {a}!\nErgebnis:"
    - "Ziehe {b} von {a} ab.\nLösung:"
    - "Welche Zahl ist um {b} kleiner als {a}?\nErgebnis:"
  comparison:
    - "Wähle die größere der Zahlen {a} und {b} aus.\nErgebnis:"
    - "Nenne von den Zahlen {a} und {b} die größere.\nLösung:"
  sorting:
    - "Ordne von der kleinsten zur größten Zahl: {list}\nErgebnis:"
    - "Ordne der Größe nach und beginne mit der kleinsten Zahl: {list}\nLösung:"
stem:
  kilometres_to_metres: ["Rechne {a} km in Meter um.\nErgebnis:"]
  metres_to_centimetres: ["Rechne {a} m in Zentimeter um.\nErgebnis:"]
  hours_to_minutes: ["Rechne {a} h in Minuten um.\nErgebnis:"]
  speed: ["Ein Zug legt {a} km in {b} h zurück. Berechne seine Geschwindigkeit in km/h.\nErgebnis:"]
  distance: ["Ein Auto fährt mit {a} km/h und ist {b} h unterwegs. Berechne die Strecke in km.\nErgebnis:"]
  percentage: ["Wie viel sind {a} % von {b}?\nErgebnis:"]
  density: ["Eine Probe von {a} g hat ein Volumen von {b} ml. Berechne ihre Dichte in g/ml.\nErgebnis:"]
  force: ["Eine Masse von {a} kg wird mit {b} m/s² beschleunigt. Berechne die Kraft in N.\nErgebnis:"]
  voltage: ["Ein Strom von {a} A fließt durch einen Widerstand von {b} Ω. Berechne die Spannung in V.\nErgebnis:"]
  moles: ["Wie viel Mol sind {a} g eines Stoffes mit der molaren Masse {b} g/mol?\nErgebnis:"]
prose:
  sentences:
    - "{person} {verb} {thing} {place}."
    - "{time} {verb} {person} {thing}."
    - "{person} sagt, dass {person} {time} {thing} {verb}."
    - "Was ist {place}? Es ist {thing}."
    - "Was ist größer, {thing} oder {thing}?"
    - "{person} zählt {place} {number} {things}."
    - "{time} sortiert {person} {number} {things} der Größe nach."
    - "{thing} ist {quality}, aber {thing} ist {quality}."
  # Feminine and neuter nouns, whose subject and object forms are the same.
  words:
    person: [der Bäcker, meine Schwester, unser Lehrer, ein Matrose, der alte Arzt, seine Nachbarin, der Gärtner, eine Studentin, der Fahrer, ihr Freund]
    verb: [findet, trägt, bemalt, verkauft, repariert, sucht, versteckt, kauft, verleiht, putzt]
    thing: [ein rotes Fahrrad, das kleine Boot, eine alte Karte, das hölzerne Regal, eine neue Lampe, die schwere Kiste, eine grüne Jacke, die lange Leiter, eine leise Uhr, das blaue Zelt]
    things: [Äpfel, Bücher, Steine, Briefe, Münzen, Bleistifte, Kerzen, Knöpfe]
    place: [im Garten, am Fluss, auf dem Markt, hinter der Schule, auf der Brücke, unter dem Fenster, in der Küche, am Waldrand]
    time: [heute, jeden Morgen, im Winter, nach dem Essen, am Sonntag, nachts, im Frühling]
    quality: [billig, schön, kaputt, nützlich, seltsam, nass, schwer, verschwunden]
