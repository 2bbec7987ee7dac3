// Polls the server's state, renders it, and sends the speed settings.
"use strict";

// The minimum interval between frames. Each poll delays replies slightly, so only a takeover uses the highest rate.
const TAKEOVER_POLL_INTERVAL_MS = 20;
const DEFAULT_POLL_INTERVAL_MS = 100;
const IDLE_POLL_INTERVAL_MS = 500;
const REQUEST_TIMEOUT_MS = 2000; // a suspended server accepts a request but never responds
const DOUBLE_CLICK_MS = 700;
const MISSING_VALUE = "–";

// The label, CSS class and optional hint of each status. "timeout" and "offline" are detected by the page.
const STATUSES = {
  waiting: ["Waiting for the simulator", "idle"],
  disconnected: ["Simulator disconnected", "warn"],
  driving: ["Driving", "good"],
  takeover: ["You are steering", "human"],
  ready: ["Ready", "idle", "Press an arrow key, push the gamepad's stick or touch the image to start."],
  recording: ["Recording", "human"],
  stopped: ["Stopped", "bad"],
  rolling: ["Stopping", "warn", "The car is still moving. It rolls on hills, as the simulator has no parking brake."],
  manual: ["Manual", "warn", "W or S is held in the simulator. The model resumes when the key is released."],
  quiet: ["No frames", "warn", "The simulator is connected but sends no telemetry. Is it paused, or in its menu?"],
  stuck: ["Stuck", "warn", "The car has throttle but does not move, so it is reversing. The model then retries."],
  fault: ["Coasting", "bad"],
  timeout: ["Server is not responding", "bad", "Is drive.py suspended? The simulator keeps applying the last command."],
  offline: ["Server is not running", "bad", "Restart drive.py; this page reconnects automatically."],
};

let isStopped = false;
let lastStopClickMs = -Infinity;
let isDraggingSlider = false;
let settingsVersion = 0; // incremented when a batch of settings requests completes
let pendingSettings = null; // changes that were made while a request was in flight
let isSendingSettings = false;
let displayedFrameCount = -1;

function renderStatus(status, errorMessage) {
  const [label, className, defaultHint] = STATUSES[status];
  const hint = status === "fault" ? `No throttle: ${errorMessage}.` : defaultHint;
  setText("status", label);
  getElement("status").className = className;
  setText("status-hint", hint ?? "");
  getElement("status-hint").hidden = !hint;
  getElement("help").hidden = status !== "waiting" && status !== "disconnected";
  const isUnreachable = status === "offline" || status === "timeout";
  document.body.classList.toggle("unreachable", isUnreachable);
  getElement("controls").disabled = isUnreachable;
  if (isUnreachable) {
    for (const id of ["steering", "speed", "reply"]) setText(id, MISSING_VALUE);
    for (const id of ["counts", "throttle"]) setText(id, "");
  }
}

function renderSaliencyControl({ has_saliency: isAvailable, saliency_problem: errorMessage }) {
  const checkbox = getElement("saliency");
  checkbox.disabled = !isAvailable;
  checkbox.checked &&= isAvailable;
  const isErrorVisible = errorMessage && (checkbox.checked || !isAvailable);
  setText("saliency-note", isErrorVisible ? `No saliency: ${errorMessage}.` : "");
}

function getTargetMph({ target_mph: targetMph, chosen_mph: pilotTargetMph }) {
  return targetMph === "auto" ? Math.round(pilotTargetMph ?? 0) : targetMph;
}

function renderSpeedSettings(settings) {
  isStopped = settings.stopped || settings.target_mph === 0;
  setText("stop", isStopped ? "Resume" : "Stop");
  getElement("stop").classList.toggle("resume", isStopped);
  getElement("target").max = settings.top_mph;
  getElement("auto").checked = settings.target_mph === "auto";
  getElement("auto").disabled = settings.chosen_mph === null && settings.target_mph !== "auto";
  if (!isDraggingSlider) {
    getElement("target").value = getTargetMph(settings);
    setText("target-text", `${getTargetMph(settings)} mph`);
  }
}

function renderSessionInfo(state) {
  const { name, cars: carCount, frames: frameCount, donkey_address: donkeyAddress, lap_note: lapStatus } = state;
  setText("donkey-address", donkeyAddress ?? "");
  getElement("donkey").hidden = !donkeyAddress;
  getElement("udacity").hidden = Boolean(donkeyAddress);
  setText("name", name);
  const carSuffix = carCount > 1 ? `, newest of ${carCount} cars` : "";
  setText("counts", lapStatus ?? (carCount ? `${frameCount.toLocaleString("en")} frames${carSuffix}` : ""));
  getElement("release-hint").hidden = lapStatus !== null;
}

function formatSteering(steering) {
  return `${steering < 0 ? "−" : "+"}${Math.abs(steering).toFixed(3)}`;
}

function renderTelemetry(view) {
  setText("steering", view ? formatSteering(view.steering) : MISSING_VALUE);
  setText("speed", view ? `${view.speed_mph.toFixed(1)} mph` : MISSING_VALUE);
  setText("throttle", view ? `throttle ${view.throttle.toFixed(2)}` : "");
  setText("reply", view ? `${view.reply_ms.toFixed(1)} ms` : MISSING_VALUE);
}

// Return the parsed response, or render the failure as the status and return null.
async function fetchJson(url, options) {
  try {
    const response = await fetch(url, { ...options, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    if (!response.ok) throw new Error(response.statusText);
    return await response.json();
  } catch (error) {
    renderStatus(error.name === "TimeoutError" ? "timeout" : "offline");
    return null;
  }
}

// Only one request is in flight at a time, so that they arrive in order. The controls update after the last response.
async function sendSpeedSettings(changes) {
  pendingSettings = { ...pendingSettings, ...changes };
  if (isSendingSettings) return;
  isSendingSettings = true;
  let settings = null;
  while (pendingSettings) {
    const body = JSON.stringify(pendingSettings);
    pendingSettings = null;
    settings = await fetchJson("control", { method: "POST", headers: { "Content-Type": "application/json" }, body });
  }
  isSendingSettings = false;
  settingsVersion += 1;
  if (settings) renderSpeedSettings(settings);
}

// Fetch and render the state, and return whether a car is connected.
async function refreshState() {
  const initialSettingsVersion = settingsVersion;
  const saliencyParameter = getElement("saliency").checked ? "&saliency" : "";
  const sinceS = trace.at(-1)?.timeS ?? 0;
  const state = await fetchJson(`state?after=${displayedFrameCount}&since=${sinceS}${saliencyParameter}`);
  if (!state) return false;
  renderStatus(state.status, state.fault);
  // A response that overlapped a settings request may contain the previous settings.
  if (!isSendingSettings && settingsVersion === initialSettingsVersion) renderSpeedSettings(state);
  renderSaliencyControl(state);
  await drawCameraView(state.view);
  displayedFrameCount = state.frames;
  steeringInput.displayedSteering = state.view?.steering ?? 0;
  renderSessionInfo(state);
  renderTelemetry(state.view);
  updateCharts(state, state.stopped ? 0 : getTargetMph(state));
  return state.cars > 0;
}

// The next request is sent only after this one has been rendered.
async function pollState() {
  const startMs = performance.now();
  let isConnected = false;
  try {
    isConnected = !document.hidden && (await refreshState());
  } finally {
    const delayMs = isConnected ? TAKEOVER_POLL_INTERVAL_MS - (performance.now() - startMs) : IDLE_POLL_INTERVAL_MS;
    setTimeout(pollStateWhenDue, delayMs, startMs);
  }
}

// Wait in short steps, so that a takeover raises the poll rate immediately.
function pollStateWhenDue(lastPollMs) {
  if (steeringInput.isActive || performance.now() - lastPollMs >= DEFAULT_POLL_INTERVAL_MS) pollState();
  else setTimeout(pollStateWhenDue, TAKEOVER_POLL_INTERVAL_MS / 2, lastPollMs);
}

function endSliderDrag() {
  isDraggingSlider = false;
  getElement("target").blur(); // returns the arrow keys to steering
}

setText("address", location.host);
setText("simulate", `cloning simulate${location.port === "4567" ? "" : ` --port ${location.port || 80}`}`);
getElement("stop").addEventListener("click", () => {
  if (performance.now() - lastStopClickMs < DOUBLE_CLICK_MS) return; // a double click on Stop must not resume
  if (!isStopped) lastStopClickMs = performance.now();
  sendSpeedSettings({ stopped: !isStopped });
});
getElement("auto").addEventListener("change", ({ target }) =>
  sendSpeedSettings({ target_mph: target.checked ? "auto" : getElement("target").valueAsNumber }),
);
getElement("target").addEventListener("input", ({ target }) => setText("target-text", `${target.value} mph`));
getElement("target").addEventListener("change", ({ target }) =>
  sendSpeedSettings({ target_mph: target.valueAsNumber }),
);
for (const eventName of ["mousedown", "touchstart"]) {
  getElement("target").addEventListener(eventName, () => (isDraggingSlider = true), { passive: true });
}
for (const eventName of ["mouseup", "touchend", "touchcancel"]) {
  addEventListener(eventName, () => {
    if (isDraggingSlider) setTimeout(endSliderDrag); // deferred until after the slider's change event
  });
}
pollState();
