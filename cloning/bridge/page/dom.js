// DOM and theme helpers that the other scripts share.
"use strict";

const rootStyle = getComputedStyle(document.documentElement);

function getElement(id) {
  return document.getElementById(id);
}

// Return the value of the CSS variable `--name`.
function getColor(name) {
  return rootStyle.getPropertyValue(`--${name}`);
}

function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}
