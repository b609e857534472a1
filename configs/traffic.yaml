# Counts, waiting times and shares, as a web service might report them.
beliefs:
  errors:
    input: {topic: "web/{host}/minute", value: errors}
    model: {type: poisson, prior: {shape: 2, rate: 1}}   # like 2 errors seen in 1 report
    half_life: 60 events
    queries:
      burst: {pred_above: 10}

  response_time:
    input: {topic: "web/{host}/request", value: seconds}
    model: {type: exponential, prior: {shape: 3, rate: 1}}
    queries:
      slow: {pred_above: 2}

  status:
    input: {topic: "web/{host}/request", value: outcome}
    model: {type: categorical, prior: {ok: 8, retry: 1, failed: 1}}
    queries:
      cost: {expect: {retry: 0.02, failed: 1.5}}
      unreliable: {above: 0.1, of: failed}

  browsers:
    input: {topic: "web/{host}/minute", value: browsers}   # {"firefox": 12, "safari": 3}
    model: {type: multinomial, prior: [chrome, firefox, safari]}   # a list gives each a count of 1
