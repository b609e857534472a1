# The true temperature behind noisy sensors.
#   mosquitto_pub -q 1 -t home/attic/climate -m '{"temperature": 19.4, "humidity": 52}'
beliefs:
  temperature:
    input: {topic: "home/{room}/climate", value: temperature}
    model: {type: normal}              # no prior: the classical t interval, in any units
    half_life: 30m
    queries:
      frost: {pred_below: 0}           # P(the next reading is below 0)
      comfortable: {above: 19, below: 23}

  fridge:
    input: {topic: home/fridge/probe}
    model:
      type: normal
      noise_sd: 0.5                    # from the data sheet, so only the mean is learned
      prior: {mean: 4, sd: 3}

  climate:
    input: {topic: "home/{room}/climate", value: [temperature, humidity]}
    model:
      type: mvnormal                   # tail_p flags unusual combinations
      prior: {mean: [20, 50], kappa: 0.1, dof: 5, scale: [[2, 0], [0, 50]]}
    half_life: 500 events
    queries:
      damp: {above: 65, of: 1}         # `of` picks a position in the vector
