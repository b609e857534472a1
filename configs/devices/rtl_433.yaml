# rtl_433 -F mqtt. All devices share the events topic; the devices/ topics only repeat it.
broker: {url: "${MQTT_URL:-mqtt://localhost:1883}"}
beliefs:
  temperature:
    input:
      topic: "rtl_433/+/events"     # pools receivers, so a reading that two hear counts once
      key: [model, id]
      value: temperature_C
      time: time                    # the receiver's local time: set `timezone` if ours differs
      valid: [-50, 70]              # a weak checksum lets garbled readings through
      repeat_window: 2s             # a sensor sends each reading several times
    model: normal
    half_life: 6h
    expire_idle: 7d                 # ids change with the batteries, and neighbours come and go
    max_keys: 1000

  battery_ok:
    input: {topic: "rtl_433/+/events", key: [model, id], value: battery_ok, repeat_window: 2s}
    model: bernoulli
    half_life: 1d
    expire_idle: 7d
    max_keys: 1000
