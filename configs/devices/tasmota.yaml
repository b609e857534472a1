# Tasmota, with its default topics and a report every 300 s.
broker: {url: "${MQTT_URL:-mqtt://localhost:1883}"}
timezone: "${TASMOTA_ZONE:-Europe/Paris}"   # Time has no zone: give the devices' own
beliefs:
  temperature:
    inputs:                         # a reading sits under its sensor's name; the first found counts
      probe:
        topic: "tele/{device}/SENSOR"
        value: DS18B20.Temperature
        time: Time                  # 1970 until the clock is set, and then arrival counts
        valid: [-55, 84.9]          # 85 is what the probe reads on power-up
      combined:
        topic: "tele/{device}/SENSOR"
        value: AM2301.Temperature   # null after a failed read, which is missing
        time: Time
    model: normal
    half_life: 6h

  watt_hours:                       # used between two reports
    input:
      topic: "tele/{device}/SENSOR"
      value: ENERGY.Total
      time: Time
      scale: 1000                   # from kWh
      counter: true
    model: normal
    half_life: 7d

  switched_on:                      # the share of reports; stat/ topics tell only of changes
    input: {topic: "tele/{device}/STATE", value: POWER, time: Time}
    model: bernoulli
    half_life: 7d
