# Which of five kinds of bag are the sweets coming from? (After Russell and Norvig.)
#   mosquitto_pub -q 1 -t candy/bag1 -m lime
beliefs:
  bag:
    input: {topic: "candy/{bag}"}      # no `value`: the payload itself is the flavour
    model:
      type: hypotheses
      hypotheses:
        h1: {prior: 0.1, categorical: {cherry: 1.0, lime: 0.0}}
        h2: {prior: 0.2, categorical: {cherry: 0.75, lime: 0.25}}
        h3: {prior: 0.4, categorical: {cherry: 0.5, lime: 0.5}}
        h4: {prior: 0.2, categorical: {cherry: 0.25, lime: 0.75}}
        h5: {prior: 0.1, categorical: {cherry: 0.0, lime: 1.0}}
    queries:
      payoff: {expect: {cherry: 2, lime: -1}}   # of a bet on the next sweet
