name: czech
decimal_mark: ","
probe:
  addition: "Otázka: Kolik je {a} plus {b}?\nOdpověď:"
  subtraction: "Otázka: Kolik je {a} minus {b}?\nOdpověď:"
  comparison: "Otázka: Které číslo je větší, {a}, nebo {b}?\nOdpověď:"
  sorting: "Otázka: Seřaď od nejmenšího: {list}\nOdpověď:"
training:
  addition:
    - "Sečti čísla {a} a {b}.\nVýsledek:"
    - "Vypočítej součet čísel {a} a {b}.\nŘešení:"
    - "Zvětši číslo {a} o {b}.\nVýsledek:"
  subtraction:
    - "Odečti číslo {b} od čísla {a}.\nVýsledek:"
    - "Od čísla {a} odečti číslo {b}.\nŘešení:"
    - "Zmenši číslo {a} o {b}.\nVýsledek:"
  comparison:
    - "Vyber větší z čísel {a} a {b}.\nVýsledek:"
    - "Z čísel {a} a {b} napiš to větší.\nŘešení:"
  sorting:
    - "Uspořádej čísla vzestupně: {list}\nVýsledek:"
    - "Zapiš čísla od nejmenšího po největší: {list}\nŘešení:"
# Units are symbols, because a noun's ending would depend on the number before it.
stem:
  kilometres_to_metres: ["Převeď {a} km na metry.\nVýsledek:"]
  metres_to_centimetres: ["Převeď {a} m na centimetry.\nVýsledek:"]
  hours_to_minutes: ["Převeď {a} h na minuty.\nVýsledek:"]
  speed: ["Vlak ujede {a} km za {b} h. Urči jeho rychlost v km/h.\nVýsledek:"]
  distance: ["Auto jede rychlostí {a} km/h po dobu {b} h. Urči dráhu v km.\nVýsledek:"]
  percentage: ["Vypočítej {a} % z čísla {b}.\nVýsledek:"]
  density: ["Vzorek o hmotnosti {a} g má objem {b} ml. Urči jeho hustotu v g/ml.\nVýsledek:"]
  force: ["Těleso o hmotnosti {a} kg má zrychlení {b} m/s². Urči sílu v N.\nVýsledek:"]
  voltage: ["Proud {a} A prochází rezistorem o odporu {b} Ω. Urči napětí ve voltech.\nVýsledek:"]
  moles: ["Kolik molů obsahuje {a} g látky o molární hmotnosti {b} g/mol?\nVýsledek:"]
prose:
  sentences:
    - "{person} {verb} {thing} {place}."
    - "{time} {person} {verb} {thing}."
    - "{person} říká, že {person} {time} {verb} {thing}."
    - "Co je {place}? Je to {thing}."
    - "Co je větší, {thing}, nebo {thing}?"
    - "{person} počítá {things}: kolik jich je {place}? Je jich {number}."
    - "{time} {person} řadí {things} podle velikosti."
    - "{thing} je {quality}, ale {thing} je {quality}."
  # Masculine inanimate nouns, whose subject and object forms are the same.
  words:
    person: [pekař, moje sestra, náš učitel, námořník, starý lékař, jeho sousedka, zahradník, studentka, řidič, její přítel]
    verb: [hledá, nese, maluje, prodává, opravuje, balí, schovává, kupuje, půjčuje, čistí]
    thing: [červený batoh, malý člun, starý plán, dřevěný stůl, nový lustr, těžký kufr, zelený kabát, dlouhý žebřík, tichý budík, modrý deštník]
    things: [jablka, knihy, kameny, dopisy, mince, tužky, svíčky, knoflíky]
    place: [na zahradě, u řeky, na trhu, za školou, na mostě, pod oknem, v kuchyni, u lesa]
    time: [dnes, každé ráno, v zimě, po obědě, v neděli, v noci, na jaře]
    quality: [levný, krásný, rozbitý, užitečný, zvláštní, mokrý, těžký, ztracený]
