# How often each door opens. Every message is one opening, and a quiet hour is evidence too.
#   mosquitto_pub -q 1 -t doors/front/opened -m ping
beliefs:
  openings:
    input: {topic: "doors/{door}/opened"}
    model:
      type: poisson
      per: 1h                          # the unit of the rate
      prior: {shape: 1, rate: 1}       # like one opening seen in one hour
    half_life: 7d
    tick: 5m                           # how often the record is refreshed during silence
    queries:
      busy: {pred_above: 10}           # P(more than 10 in the next hour)
