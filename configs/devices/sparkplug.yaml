# Sparkplug B; needs pip install 'streambayes[sparkplug]'. Births are read too, for their aliases.
# Start the service before the edge nodes, or have them publish their births again, once.
broker: {url: "${MQTT_URL:-mqtt://localhost:1883}"}
beliefs:
  flow:                             # one metric: the key is group/node/device
    input:
      topic: "spBv1.0/{group}/DDATA/{node}/{device}"
      format: sparkplug
      where: {name: Flow}
    model: normal
    half_life: 8h

  supply:                           # several metrics, of the node itself: each name joins the key
    input:
      topic: "spBv1.0/{group}/NDATA/{node}"
      format: sparkplug
      where: {name: [Supply/Voltage, Supply/Temperature]}
    model: normal
    half_life: 8h

  rejects:                          # between two reports
    input:
      topic: "spBv1.0/{group}/DDATA/{node}/{device}"
      format: sparkplug
      where: {name: Counts/Rejected}
      counter: true
    model: poisson
