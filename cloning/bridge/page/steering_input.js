// Sends the user's steering to the server: arrow keys, a gamepad, or a touch or drag on the camera image.
"use strict";

const KEY_STEERING_RATE_PER_S = 2;
const KEY_CENTERING_RATE_PER_S = 3;
const MIN_KEY_STEERING = 0.05;
const RELEASE_DELAY_MS = 400; // keeps the model from steering between two key presses
const INPUT_ACTIVE_TIMEOUT_MS = 10000; // covers a long straight, on which the user gives no input
const INPUT_INTERVAL_MS = 16;
const MAX_INPUT_STEP_MS = 100;
const RESEND_INTERVAL_MS = 50; // the server ends a takeover when the requests stop

// Shared with dashboard.js, which sets `displayedSteering` and polls faster while `isActive`.
const steeringInput = { displayedSteering: 0, isActive: false };
const pressedKeys = new Set();
let pointerSteering = null; // null while no pointer is down
let takeoverSteering = null; // null while the model steers
let lastInputMs = -Infinity;
let lastUpdateMs = 0;
let lastSendMs = 0;
let lastSentBody = JSON.stringify({ steering: null, braking: false });
let isSending = false;

function clampMagnitude(value, limit) {
  return Math.max(-limit, Math.min(limit, value));
}

// Ramp toward the pressed arrow key, starting from the model's steering, or return to the center.
function computeKeySteering(elapsedS) {
  const direction = pressedKeys.has("ArrowRight") - pressedKeys.has("ArrowLeft");
  const current = takeoverSteering ?? (direction ? steeringInput.displayedSteering : 0);
  if (!direction) return current - clampMagnitude(current, KEY_CENTERING_RATE_PER_S * elapsedS);
  return direction * Math.max(direction * current + KEY_STEERING_RATE_PER_S * elapsedS, MIN_KEY_STEERING);
}

function updateTakeover() {
  const nowMs = performance.now();
  const elapsedMs = Math.min(nowMs - lastUpdateMs, MAX_INPUT_STEP_MS);
  const gamepadInput = document.hidden ? null : readGamepads(elapsedMs);
  lastUpdateMs = nowMs;
  if (pressedKeys.size || gamepadInput || pointerSteering !== null) lastInputMs = nowMs;
  steeringInput.isActive = nowMs - lastInputMs < INPUT_ACTIVE_TIMEOUT_MS;
  if (nowMs - lastInputMs < RELEASE_DELAY_MS) {
    const steering = pointerSteering ?? gamepadInput?.steering ?? computeKeySteering(elapsedMs / 1000);
    takeoverSteering = clampMagnitude(steering, 1);
  } else {
    takeoverSteering = null;
  }
  const isBraking = takeoverSteering !== null && (pressedKeys.has("ArrowDown") || Boolean(gamepadInput?.braking));
  sendTakeover(takeoverSteering, isBraking, nowMs);
}

// Only one request is in flight at a time, so that they arrive in order.
function sendTakeover(steering, braking, nowMs) {
  const body = JSON.stringify({ steering, braking });
  const isResendDue = steering !== null && nowMs - lastSendMs >= RESEND_INTERVAL_MS;
  if (isSending || (body === lastSentBody && !isResendDue)) return;
  isSending = true;
  lastSentBody = body;
  lastSendMs = nowMs;
  fetch("steer", { method: "POST", headers: { "Content-Type": "application/json" }, body })
    .catch(() => {}) // the status poll reports an unreachable server
    .finally(() => (isSending = false));
}

function releaseTakeover() {
  pressedKeys.clear();
  pointerSteering = null;
  lastInputMs = -Infinity;
  updateTakeover();
}

addEventListener("keydown", (event) => {
  if (!event.key?.startsWith("Arrow") || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.target.type === "range") return; // the speed slider has the keyboard focus
  event.preventDefault();
  pressedKeys.add(event.key);
  updateTakeover();
});
addEventListener("keyup", ({ key }) => pressedKeys.delete(key));
addEventListener("blur", releaseTakeover); // a window without focus receives no keyup events

const cameraCanvas = getElement("view");

function updatePointerSteering(event) {
  const { left, width } = cameraCanvas.getBoundingClientRect();
  const position = clampMagnitude((2 * (event.clientX - left)) / width - 1, 1);
  pointerSteering = position * Math.abs(position) ** 0.5;
  updateTakeover();
}

cameraCanvas.addEventListener("pointerdown", (event) => {
  if (event.button) return;
  cameraCanvas.setPointerCapture(event.pointerId);
  updatePointerSteering(event);
});
cameraCanvas.addEventListener("pointermove", (event) => {
  if (pointerSteering !== null) updatePointerSteering(event);
});
for (const eventName of ["pointerup", "pointercancel"]) {
  cameraCanvas.addEventListener(eventName, () => (pointerSteering = null));
}
setInterval(updateTakeover, INPUT_INTERVAL_MS);
