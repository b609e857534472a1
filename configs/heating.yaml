# Regression: how much heat a house needs, given the weather.
#   mosquitto_pub -q 1 -t home/main/heating -m '{"kw": 4.1, "outside": 3.5, "wind": 6}'
beliefs:
  heat_demand:
    input: {topic: "home/{house}/heating", value: kw}
    model:
      type: regression                 # no prior: classical least squares, in any units
      features: [outside, wind]        # mean_0 and mean_1; the constant is mean_intercept
      predict:
        cold_snap: {outside: -10, wind: 8}         # pred_mean_cold_snap, pred_lo_cold_snap, ...
    half_life: 30d
    queries:
      draughty: {above: 0.1, of: wind}
      boiler_too_small: {pred_above: 12, of: cold_snap}

  calibration:
    input: {topic: "lab/{probe}/check", value: reading}
    model:
      type: regression
      features: reference
      # The gain and then the offset. Each is Normal(mean, noise variance / kappa).
      prior: {mean: [1, 0], kappa: [10, 0.1], alpha: 2, beta: 0.02}
