"""MQTT clients that share no code with the product."""

import json
import threading
import time

import paho.mqtt.client as paho

from tests.support.mosquitto import wait_until


class Client:
    """Publishes at QoS 1, and keeps everything that arrives on its subscriptions."""

    def __init__(self, port, *filters, prepare=lambda client: None, **options):
        self.messages = []
        self._client = client = paho.Client(paho.CallbackAPIVersion.VERSION2, **options)
        ready = threading.Event()
        client.max_inflight_messages = 100
        client.on_message = lambda _c, _u, message: self.messages.append(message)
        client.on_connect = lambda *_: (
            client.subscribe([(text, 1) for text in filters]) if filters else ready.set()
        )
        client.on_subscribe = lambda *_: ready.set()
        client.reconnect_delay_set(0.05, 0.2)
        prepare(client)
        client.connect("127.0.0.1", port)
        client.loop_start()
        assert ready.wait(30)

    def publish(self, topic, *payloads, qos=1, retain=False):
        self.publish_all([(topic, payload) for payload in payloads], qos=qos, retain=retain)

    def publish_all(self, messages, qos=1, retain=False):
        """Returns once the broker has confirmed them all."""
        for start in range(0, len(messages), 5000):
            for topic, payload in messages[start : start + 5000]:
                text = json.dumps(payload) if isinstance(payload, dict | list) else payload
                sent = self._client.publish(topic, text, qos, retain)
            sent.wait_for_publish(60)

    def payloads(self, topic):
        return [message.payload for message in self.messages if message.topic == topic]

    def records(self, topic):
        return [json.loads(payload) for payload in self.payloads(topic) if payload]

    def record(self, topic, **fields):
        """Wait until a topic's latest record has these fields, and return it."""

        def latest():
            records = self.records(topic)[-1:]
            return records and fields.items() <= records[0].items() and records[0]

        try:
            return wait_until(latest, 30)
        except AssertionError:
            raise AssertionError(f"{topic}: {self.records(topic)[-1:]} lacks {fields}") from None

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


def retained(port, text="streambayes/#"):
    """What a new subscriber is handed, by topic."""
    with Client(port, text) as client:
        time.sleep(0.3)
    return {message.topic: message.payload for message in client.messages if message.retain}
