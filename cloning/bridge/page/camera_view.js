// Draws the camera frame with its saliency and path overlays.
"use strict";

function decodeImage(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return createImageBitmap(new Blob([bytes]));
}

async function drawCameraView(view) {
  const context = getElement("view").getContext("2d");
  if (!view) return context.reset();
  const [frame, saliency] = await Promise.all([
    decodeImage(view.jpeg),
    view.saliency_png && decodeImage(view.saliency_png),
  ]);
  const { height } = context.canvas;
  const width = Math.round((height * frame.width) / frame.height);
  context.canvas.width = width; // this also clears the canvas
  if (saliency) {
    // Tint the weights, then composite the frame under them.
    context.drawImage(saliency, 0, 0, width, height);
    context.globalCompositeOperation = "source-in";
    context.fillStyle = getColor("saliency");
    context.globalAlpha = 0.75;
    context.fillRect(0, 0, width, height);
    context.globalAlpha = 1;
    context.globalCompositeOperation = "destination-over";
    saliency.close();
  }
  context.drawImage(frame, 0, 0, width, height);
  context.globalCompositeOperation = "source-over";
  // A frame with another aspect ratio comes from another camera, for which the path would be wrong.
  if (frame.width * view.rig.height === frame.height * view.rig.width) drawPath(context, view);
  frame.close();
}

function drawPath(context, { path, rig, driver }) {
  context.scale(context.canvas.width / rig.width, context.canvas.height / rig.height);
  context.rect(0, 0, rig.width, rig.bonnet_row);
  context.clip();
  context.beginPath();
  for (const [column, row] of path) context.lineTo(column + 0.5, row + 0.5);
  context.fillStyle = getColor(driver);
  context.strokeStyle = getColor(driver);
  context.lineJoin = "round";
  context.stroke();
  context.globalAlpha = 0.4;
  context.fill();
}
