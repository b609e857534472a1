# Which page converts best? The answer is on streambayes/conversion/best.
#   mosquitto_pub -q 1 -t shop/visit -m '{"page": "B", "bought": true}'
beliefs:
  conversion:
    input: {topic: shop/visit, key: page, value: bought}
    model: {type: bernoulli}
    compare: highest                   # p_best_KEY for each page, and Thompson's `choice`
