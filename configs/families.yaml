# More kinds of reading. Most priors may be left out, for a reference prior that has no units.
beliefs:
  retries:   # failures before each success
    input: {topic: "link/{node}/retries"}
    model: {type: geometric, prior: {alpha: 6, beta: 3}}
  misses:   # failures before the third success
    input: {topic: "robot/{arm}/misses"}
    model: {type: negative_binomial, successes: 3, prior: {alpha: 6, beta: 3}}
  latency:   # the prior describes the logarithm
    input: {topic: "api/{route}/latency"}
    model: {type: lognormal, prior: {mean: 3, kappa: 1, alpha: 3, beta: 1}}
  jitter:   # learns the variance
    input: {topic: "clock/{node}/offset"}
    model: {type: normal, known_mean: 0, prior: {alpha: 3, beta: 2}}
    queries:
      noisy: {above: 2, of: noise_sd}
  repairs:
    input: {topic: "plant/{line}/repair"}
    model: {type: gamma, shape: 2.5, prior: {shape: 3, rate: 2}}
  wear:   # learns the life by which 63% have failed
    input: {topic: "plant/{line}/life"}
    model: {type: weibull, shape: 2, prior: {alpha: 3, beta: 200}}
  uploads:   # learns the tail index
    input: {topic: "api/{route}/bytes"}
    model: {type: pareto, minimum: 1000, prior: {shape: 6, rate: 3}}
  polling:   # learns the longest possible wait
    input: {topic: "link/{node}/wait"}
    model: {type: uniform, prior: {shape: 3, scale: 10}}
  wind:   # degrees, or compass points such as NNE
    input: {topic: "weather/{mast}/direction"}
    model: {type: angle}
    half_life: 1h
  faults:   # admits codes as they turn up
    input: {topic: "plant/{line}/fault"}
    model: {type: categorical, max_labels: 20, prior: {jam: 2}}
  bias:   # a heavy-tailed prior, which is not conjugate
    input: {topic: "scale/{id}/error"}
    model:
      type: hypotheses
      grid:
        likelihood: normal
        parameter: mean
        known: {sd: 2}
        from: -10
        to: 10
        points: 201
        prior: {density: cauchy, loc: 0, scale: 0.5}
