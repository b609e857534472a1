# The defect rate of every production line, with the chance that it is out of specification.
#   mosquitto_pub -q 1 -t plant/line1/inspection -m '{"result": {"failed": true}}'
#   mosquitto_sub -t 'streambayes/#' -v
beliefs:
  defects:
    input:
      topic: plant/{line}/inspection   # each line gets a belief of its own
      value: result.failed             # a path into the JSON payload
    model:
      type: bernoulli
      prior: {alpha: 1, beta: 19}      # worth 20 inspections, one of them failed
    half_life: 8h                      # an inspection counts half as much a shift later
    queries:
      out_of_spec: {above: 0.05}       # q_out_of_spec = P(defect rate > 5%)
      cost: {expect: {true: 12.5}}     # q_cost = the expected scrap cost of the next part

  batch_defects:
    input:
      topic: plant/{line}/batch
      value: [failed, tested]          # successes and trials
    model: {type: binomial}
    queries:
      bad_box: {pred_above: 2, trials: 50}   # more than 2 bad parts in the next 50
