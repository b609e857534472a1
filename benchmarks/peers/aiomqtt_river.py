"""The script that streambayes replaces: aiomqtt, River and betaincinv. It stores nothing."""

import asyncio
import json
import socket
import sys
from collections import defaultdict

import aiomqtt
from river import proba
from scipy.special import betaincinv


async def main(port):
    beliefs = defaultdict(lambda: proba.Beta(1, 1))
    no_delay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    async with aiomqtt.Client("127.0.0.1", port, socket_options=no_delay) as client:
        await client.subscribe("plant/+/inspection", qos=1)
        print("subscribed", flush=True)
        async for message in client.messages:
            key = message.topic.value.split("/")[1]
            belief = beliefs[key]
            belief.update(json.loads(message.payload)["failed"])
            alpha, beta = belief.alpha, belief.beta
            record = {
                "key": key,
                "n": belief.n_samples,
                "mean": alpha / (alpha + beta),
                "lo": betaincinv(alpha, beta, 0.025),
                "hi": betaincinv(alpha, beta, 0.975),
            }
            topic = f"streambayes/defects/{key}/posterior"
            await client.publish(topic, json.dumps(record), qos=1, retain=True)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
