# Is a filler still on target? One hypothesis is exact; its rivals learn as the data arrives.
beliefs:
  filler:
    input: {topic: "plant/{filler}/weight"}
    model:
      type: hypotheses
      hypotheses:
        on_target: {prior: 0.9, normal: {mean: 500, sd: 2}}
        shifted:
          prior: 0.05
          model: {type: normal, noise_sd: 2, prior: {mean: 500, sd: 5}}
        erratic:
          prior: 0.05
          model: {type: normal, prior: {mean: 500, kappa: 1, alpha: 3, beta: 50}}
    queries:
      underweight: {pred_below: 495}
      loss: {expect: {shifted: 200, erratic: 900}}   # over the hypotheses themselves
