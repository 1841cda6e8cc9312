"""Chromium, kept to loopback: for the dashboard, and playing videos to their end."""

import base64
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PLAY = """videos => Promise.all(videos.map(async text => {
  const video = document.body.appendChild(document.createElement("video"));
  video.src = URL.createObjectURL(new Blob([Uint8Array.from(atob(text), c => c.charCodeAt(0))]));
  video.muted = true;
  video.playbackRate = 4;
  await new Promise(done => { video.onended = video.onerror = done; video.play().catch(done); });
  const {videoWidth: width, videoHeight: height, currentTime: seconds} = video;
  const frames = video.getVideoPlaybackQuality().totalVideoFrames;
  return {width, height, seconds, frames, error: video.error && video.error.message};
}))"""


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=FLAGS) as browser,
    ):
        yield browser


def played(*videos):
    """For the bytes of each MP4: width, height, seconds, frames and error."""
    with chromium() as browser:
        return browser.new_page().evaluate(PLAY, [base64.b64encode(one).decode() for one in videos])
