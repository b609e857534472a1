# Hidden states: what a thing is doing now, from readings that only hint at it.
#   mosquitto_pub -q 1 -t home/washer/power -m 410
beliefs:
  weather:
    input: {topic: office/umbrella}
    model:
      type: hmm
      states:                          # `next`: one transition between each event and the next
        rain: {prior: 0.5, bernoulli: {p: 0.9}, next: {rain: 0.7, dry: 0.3}}
        dry: {prior: 0.5, bernoulli: {p: 0.2}, next: {rain: 0.3, dry: 0.7}}

  washer:
    input: {topic: "home/{appliance}/power"}
    model:
      type: hmm
      step: 1m                         # predictions are for a reading this much later
      states:                          # `dwell`: the mean stay, however often readings come
        idle: {prior: 1, normal: {mean: 2, sd: 2}, dwell: 8h, next: {heating: 1}}
        heating: {prior: 0, normal: {mean: 2000, sd: 150}, dwell: 15m, next: {washing: 1}}
        washing: {prior: 0, normal: {mean: 300, sd: 150}, dwell: 1h}   # then to any other
    queries:
      watts: {expect: {idle: 2, heating: 2000, washing: 300}}
      heavy_load: {pred_above: 1000}
