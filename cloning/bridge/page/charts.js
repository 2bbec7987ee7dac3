// Draws the steering, speed and reply time charts.
"use strict";

const CHART_INTERVAL_MS = 100;
const MAX_TRACE_GAP_S = 1; // the line is broken where no frames arrived for this long
const CHART_MARGIN_PX = { left: 36, top: 7, bottom: 20 };
const STEERING_AXIS_LIMITS = [0.25, 0.5, 1];
const REPLY_AXIS_LIMITS_MS = [2, 5, 10, 20, 50, 100, 200, 500];

let trace = [];
let lastChartMs = 0;

// The array's order is that of `TracePoint` in sessions.py.
function parseTracePoint([timeS, steering, speedMph, replyMs, isTakeover]) {
  return { timeS, steering, speedMph, replyMs, isTakeover };
}

// Return the smallest of `limits` that covers the trace's `field`, or else the largest.
function chooseAxisLimit(field, limits) {
  const maxValue = Math.max(0, ...trace.map((point) => Math.abs(point[field])));
  return limits.find((limit) => limit >= maxValue) ?? limits.at(-1);
}

// Plot the trace's `field` from `min` to `max`, with a dashed line at `referenceValue` if that is given.
function drawChart(id, state, { field, color, takeoverColor = color, min, max, referenceValue }) {
  const canvas = getElement(id);
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const { left, top } = CHART_MARGIN_PX;
  const bottom = height - CHART_MARGIN_PX.bottom;
  const timeToX = (timeS) => width - ((state.time_s - timeS) / state.trace_s) * (width - left);
  const valueToY = (value) => bottom - ((Math.min(value, max * 1.05) - min) / (max - min)) * (bottom - top);
  const drawGridLine = (value, strokeStyle, dashPattern) => {
    context.beginPath();
    context.setLineDash(dashPattern);
    context.strokeStyle = strokeStyle;
    context.moveTo(left, valueToY(value));
    context.lineTo(width, valueToY(value));
    context.stroke();
    context.setLineDash([]);
  };

  context.font = `11px ${rootStyle.fontFamily}`;
  context.fillStyle = getColor("muted");
  context.fillText(`${state.trace_s} s ago`, left, height - 3);
  context.textAlign = "right";
  context.fillText("now", width, height - 3);
  for (const value of [min, (min + max) / 2, max]) {
    drawGridLine(value, getColor("border"), []);
    context.fillText(value, left - 6, valueToY(value) + 4);
  }
  if (referenceValue !== undefined) drawGridLine(referenceValue, getColor("muted"), [4, 4]);

  context.lineWidth = 1.8;
  context.lineJoin = "round";
  for (const isTakeover of [false, true]) {
    context.beginPath();
    trace.forEach((point, index) => {
      const isContinuous = index > 0 && point.timeS - trace[index - 1].timeS < MAX_TRACE_GAP_S;
      const x = timeToX(point.timeS);
      const y = valueToY(point[field]);
      if (isContinuous && point.isTakeover === isTakeover) context.lineTo(x, y);
      else context.moveTo(x, y);
    });
    context.strokeStyle = getColor(isTakeover ? takeoverColor : color);
    context.stroke();
  }
}

// Append the new points of `state` to the trace, and redraw at most once per CHART_INTERVAL_MS.
function updateCharts(state, targetMph) {
  trace = [...trace, ...state.trace.map(parseTracePoint)].filter(({ timeS }) => timeS > state.time_s - state.trace_s);
  if (performance.now() - lastChartMs < CHART_INTERVAL_MS) return;
  lastChartMs = performance.now();
  const maxSteering = chooseAxisLimit("steering", STEERING_AXIS_LIMITS);
  const maxReplyMs = chooseAxisLimit("replyMs", REPLY_AXIS_LIMITS_MS);
  drawChart("steering-chart", state, {
    field: "steering",
    color: "model",
    takeoverColor: "human",
    min: -maxSteering,
    max: maxSteering,
  });
  drawChart("speed-chart", state, {
    field: "speedMph",
    color: "speed",
    min: 0,
    max: state.top_mph,
    referenceValue: targetMph,
  });
  drawChart("reply-chart", state, { field: "replyMs", color: "reply", min: 0, max: maxReplyMs });
}
