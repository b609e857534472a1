# Shelly. Generation 1 sends bare values under shellies/, and later ones send JSON notifications.
broker: {url: "${MQTT_URL:-mqtt://localhost:1883}"}
beliefs:
  watts:
    inputs:
      gen1: {topic: "shellies/{device}/relay/0/power"}
      gen2:
        topic: "{device}/events/rpc"
        where: {method: NotifyStatus}
        value: params.switch:0.apower   # only what changed is sent; the rest is missing
        time: params.ts
    model: normal
    half_life: 1d

  watt_hours:                       # used between two reports
    inputs:
      gen1:
        topic: "shellies/{device}/relay/0/energy"
        scale: 0.016666666666666666 # from watt-minutes
        counter: true               # it starts again from 0 after a power cut
      gen2:
        topic: "{device}/events/rpc"
        where: {method: NotifyStatus}
        value: params.switch:0.aenergy.total
        time: params.ts
        counter: true
    model: normal
    half_life: 7d

  relay:
    input: {topic: "shellies/{device}/relay/0"}
    model: {type: categorical, prior: {on: 1, off: 1, overpower: 0.1}}
