// Reads gamepads and wheels, and ignores each one until its steering axis is known to rest at the center.
//
// Only the "standard" mapping guarantees that axis 0 is a self-centering stick. On any other device it may be a pedal
// or a trigger, which rests at -1 or 1. Such an axis reads exactly 0 until its first event (in Chromium, until it first
// crosses the center), so neither a reading of 0 nor a movement proves that it is a steering axis.
"use strict";

const STICK_DEAD_ZONE = 0.15;
const AXIS_END_THRESHOLD = 0.9;
const MIN_CENTER_DWELL_MS = 500;
const MIN_END_DWELL_MS = 3000; // longer than a hairpin at full lock

const gamepadStates = new Map(); // by index, which the browser reuses after a disconnect

function getAxisZone(position) {
  if (Math.abs(position) <= STICK_DEAD_ZONE) return "center";
  return Math.abs(position) < AXIS_END_THRESHOLD ? "between" : "end";
}

class GamepadState {
  isEnabled = false;
  #firstPosition = null;
  #zone = null;
  #dwellMs = 0;
  #maxDwellMs = { center: 0, between: 0, end: 0 };
  #releasedButtons = new Set();

  // Return the steering and braking that `gamepad` requests, or null. Button 0 steers straight, and button 1 brakes.
  readInput(gamepad, elapsedMs) {
    const position = gamepad.axes[0] || 0;
    const deflection = Math.max(0, Math.abs(position) - STICK_DEAD_ZONE) / (1 - STICK_DEAD_ZONE);
    if (gamepad.mapping === "standard") {
      this.#firstPosition ??= position;
      this.isEnabled ||= deflection === 0 || Math.abs(position - this.#firstPosition) > STICK_DEAD_ZONE;
    } else if (position !== 0 || this.#zone !== null) {
      this.#updateRestPosition(position, elapsedMs);
    }
    if (!this.isEnabled) return null;
    const isStraightPressed = this.#readButton(gamepad, 0);
    const braking = this.#readButton(gamepad, 1);
    if (!deflection && !isStraightPressed && !braking) return null;
    return { steering: Math.sign(position) * deflection ** 2, braking }; // squared, for precision near the center
  }

  // Treat the zone with the longest dwell time, the center or an end, as the axis's rest position.
  #updateRestPosition(position, elapsedMs) {
    const zone = getAxisZone(position);
    this.#dwellMs = zone === this.#zone ? this.#dwellMs + elapsedMs : 0;
    this.#zone = zone;
    this.#maxDwellMs[zone] = Math.max(this.#maxDwellMs[zone], this.#dwellMs);
    const { center, end } = this.#maxDwellMs;
    if (center > Math.max(end, MIN_CENTER_DWELL_MS)) this.isEnabled = true;
    else if (end > Math.max(center, MIN_END_DWELL_MS)) this.isEnabled = false;
  }

  // A button that has never been released may be a switch, or be stuck.
  #readButton(gamepad, index) {
    const isPressed = Boolean(gamepad.buttons[index]?.pressed);
    if (!isPressed) this.#releasedButtons.add(index);
    return isPressed && this.#releasedButtons.has(index);
  }
}

// Return the request of the first gamepad that is in use, or null.
function readGamepads(elapsedMs) {
  let request = null;
  let hasDisabledGamepad = false;
  for (const [index, gamepad] of [...(navigator.getGamepads?.() ?? [])].entries()) {
    if (!gamepad || gamepad.connected === false) {
      gamepadStates.delete(index);
      continue;
    }
    if (!gamepadStates.has(index)) gamepadStates.set(index, new GamepadState());
    const state = gamepadStates.get(index);
    const gamepadRequest = state.readInput(gamepad, elapsedMs);
    request ??= gamepadRequest;
    hasDisabledGamepad ||= !state.isEnabled;
  }
  getElement("gamepad-note").toggleAttribute("hidden", !hasDisabledGamepad);
  return request;
}

addEventListener("gamepaddisconnected", ({ gamepad }) => gamepadStates.delete(gamepad.index));
