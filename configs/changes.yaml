# When did it last change, and what has it been since?
#   mosquitto_pub -q 1 -t plant/pump1/status -m '{"pressure": 4.02, "faults": 1, "passed": true}'
beliefs:
  pressure:
    input: {topic: "plant/{pump}/status", value: pressure}
    model: {type: changepoint}         # no model: plain numbers, in any units
    queries:
      low: {below: 3.5}                # P(the current regime's level is below 3.5)

  faults:
    input: {topic: "plant/{pump}/status", value: faults}
    model:
      type: changepoint
      model: {type: poisson, prior: {shape: 1, rate: 0.5}}   # where each regime's rate comes from
      run_length: 100                  # a regime lasts about 100 events
      recent: 5                        # p_change is P(a change within the last 5 events)

  yield:
    input: {topic: "plant/{pump}/status", value: passed}
    model:
      type: changepoint
      model: {type: bernoulli}
      run_length: 2000
      max_runs: 64                     # weak evidence needs more candidates kept
