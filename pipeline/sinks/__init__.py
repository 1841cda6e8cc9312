"""Passing events on to MQTT brokers and webhooks."""
