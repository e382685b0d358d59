name: polish
decimal_mark: ","
probe:
  addition: "P: Ile to jest {a} plus {b}?\nO:"
  subtraction: "P: Ile to jest {a} minus {b}?\nO:"
  comparison: "P: Co jest większe, {a} czy {b}?\nO:"
  sorting: "P: Posortuj rosnąco: {list}\nO:"
training:
  addition:
    - "Dodaj {a} i {b}.\nWynik:"
    - "Oblicz sumę liczb {a} i {b}.\nOdpowiedź:"
    - "Zwiększ {a} o {b}.\nRozwiązanie:"
  subtraction:
    - "Odejmij {b} od {a}.\nWynik:"
    - "Od liczby {a} odejmij liczbę {b}.\nOdpowiedź:"
    - "Zmniejsz {a} o {b}.\nRozwiązanie:"
  comparison:
    - "Wybierz większą z liczb {a} i {b}.\nWynik:"
    - "Spośród {a} i {b} podaj większą liczbę.\nOdpowiedź:"
  sorting:
    - "Ustaw od najmniejszej do największej: {list}\nWynik:"
    - "Uporządkuj liczby od najmniejszej: {list}\nOdpowiedź:"
stem:
  kilometres_to_metres: ["Zamień {a} km na metry.\nOdpowiedź:"]
  metres_to_centimetres: ["Zamień {a} m na centymetry.\nOdpowiedź:"]
  hours_to_minutes: ["Zamień {a} h na minuty.\nOdpowiedź:"]
  speed: ["Pociąg pokonuje {a} km w {b} h. Podaj jego prędkość w km/h.\nOdpowiedź:"]
  distance: ["Auto jedzie {a} km/h przez {b} h. Podaj drogę w km.\nOdpowiedź:"]
  percentage: ["Oblicz {a}% z {b}.\nOdpowiedź:"]
  density: ["Próbka o masie {a} g ma objętość {b} ml. Podaj gęstość w g/ml.\nOdpowiedź:"]
  force: ["Ciało o masie {a} kg ma przyspieszenie {b} m/s². Podaj siłę w N.\nOdpowiedź:"]
  voltage: ["Prąd {a} A płynie przez opór {b} Ω. Podaj napięcie w V.\nOdpowiedź:"]
  moles: ["Ile moli jest w {a} g substancji o masie molowej {b} g/mol?\nOdpowiedź:"]
prose:
  sentences:
    - "{person} {verb} {thing} {place}."
    - "{time} {person} {verb} {thing}."
    - "{person} mówi, że {person} {verb} {thing} {time}."
    - "Co jest {place}? To jest {thing}."
    - "Co jest większe, {thing} czy {thing}?"
    - "{person} pyta o {things}: ile ich jest {place}? Jest ich {number}."
    - "{time} {person} układa {things} rosnąco."
    - "{thing} jest {quality}, ale {thing} jest {quality}."
  # Masculine inanimate nouns, whose subject and object forms are the same.
  words:
    person: [piekarz, moja siostra, nasz nauczyciel, żeglarz, stary lekarz, jego sąsiadka, ogrodnik, studentka, kierowca, jej przyjaciel]
    verb: [znajduje, niesie, maluje, sprzedaje, naprawia, pamięta, chowa, kupuje, pożycza, czyści]
    thing: [czerwony rower, mały statek, stary plan, drewniany stół, nowy żyrandol, ciężki kufer, zielony płaszcz, długi sznur, cichy zegar, niebieski latawiec]
    things: [jabłka, książki, kamienie, listy, monety, ołówki, świece, guziki]
    place: [w ogrodzie, nad rzeką, na targu, za szkołą, na moście, pod oknem, w kuchni, przy lesie]
    time: [dzisiaj, każdego ranka, zimą, po obiedzie, w niedzielę, nocą, wiosną]
    quality: [tani, piękny, zepsuty, przydatny, dziwny, mokry, ciężki, zgubiony]
