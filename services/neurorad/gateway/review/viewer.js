// The whole volume is fetched once, so that turning a slice asks the server nothing.
const viewer = {path: null, volume: null, slice: 0};

async function showVolume(path, view, measured) {
  if (viewer.path === path) return;
  const sameJob = viewer.path?.split("/")[1] === path?.split("/")[1];
  Object.assign(viewer, {path, volume: null});
  $("#viewer").hidden = true;
  if (!path) return;
  const response = await api(path, {polling: true}).catch((error) => {
    viewer.path = null;
    throw error;
  });
  const unpacked = new Response(response.body.pipeThrough(new DecompressionStream("gzip")));
  const bytes = new Uint8Array(await unpacked.arrayBuffer());
  if (viewer.path !== path) return;

  const [slices, rows, columns] = view.shape;
  const plane = (index) => bytes.subarray(index * rows * columns, (index + 1) * rows * columns);
  const areas = Array.from({length: slices}, (_, index) => plane(slices + index).reduce((sum, one) => sum + one, 0));
  viewer.volume = {slices, rows, columns, plane, areas, spacing: view.spacing_mm};
  for (const side of document.querySelectorAll("#stage b")) side.hidden = !measured;
  $("#slice").max = slices - 1;
  $("#viewer").hidden = false;
  const largest = Math.max(...areas);
  turnTo(sameJob ? viewer.slice : largest ? areas.indexOf(largest) : slices >> 1);
}

function turnTo(slice) {
  if (!viewer.volume) return;
  const {slices, rows, columns, plane, areas, spacing: [, rowMm, columnMm]} = viewer.volume;
  viewer.slice = slice = Math.min(Math.max(slice, 0), slices - 1);
  $("#slice").value = slice;
  $("#position").value = `Slice ${slice + 1} of ${slices}${areas[slice] ? ", with lesion" : ""}`;

  const picture = new ImageData(columns, rows);
  plane(slice).forEach((grey, index) => picture.data.set([grey, grey, grey, 255], 4 * index));
  const small = new OffscreenCanvas(columns, rows);
  small.getContext("2d").putImageData(picture, 0, 0);
  const canvas = $("canvas");
  const scale = 1024 / Math.max(rows * rowMm, columns * columnMm);
  canvas.width = columns * columnMm * scale;
  canvas.height = rows * rowMm * scale;
  const pen = canvas.getContext("2d");
  pen.imageSmoothingQuality = "high";
  pen.drawImage(small, 0, 0, canvas.width, canvas.height);
  if (!$("#outline").checked) return;

  const mask = plane(slices + slice);
  const inside = (row, column) => row >= 0 && column >= 0 && column < columns && mask[row * columns + column] === 1;
  pen.save();
  pen.scale(canvas.width / columns, canvas.height / rows);
  pen.beginPath();
  for (let row = 0; row <= rows; row++) {
    for (let column = 0; column <= columns; column++) {
      for (const [down, across] of [[0, 1], [1, 0]]) {
        if (inside(row, column) !== inside(row - across, column - down)) {
          pen.moveTo(column, row);
          pen.lineTo(column + across, row + down);
        }
      }
    }
  }
  pen.restore();
  Object.assign(pen, {strokeStyle: "#ff6030", lineWidth: 3, lineCap: "square"});
  pen.stroke();
}

function nextLesion() {
  const {areas, slices} = viewer.volume;
  const after = areas.map((_, step) => (viewer.slice + 1 + step) % slices);
  return after.find((index) => areas[index]) ?? viewer.slice;
}

$("#slice").oninput = (event) => turnTo(Number(event.target.value));
$("#outline").onchange = () => turnTo(viewer.slice);

let wheeled = 0;  // a touchpad sends many small steps
$("#stage").addEventListener("wheel", (event) => {
  event.preventDefault();
  wheeled += event.deltaMode ? 40 * Math.sign(event.deltaY) : event.deltaY;
  if (Math.abs(wheeled) < 40) return;
  turnTo(viewer.slice - Math.sign(wheeled));
  wheeled = 0;
}, {passive: false});

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=checkbox], [type=range]), select");
  if (!viewer.volume || typing || event.ctrlKey || event.metaKey || event.altKey || $("#upload").open) return;
  const steps = {ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1, PageUp: 10, PageDown: -10, End: 1e6, Home: -1e6};
  if (event.key in steps) turnTo(viewer.slice + steps[event.key]);
  else if (event.key.toLowerCase() === "n") turnTo(nextLesion());
  else if (event.key.toLowerCase() === "o") $("#outline").click();
  else return;
  event.preventDefault();
});
