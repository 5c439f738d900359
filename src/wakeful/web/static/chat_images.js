// Attached images, as base64. A request holds 1 MB, so larger ones are scaled down here.

export const MOST_IMAGES = 4;
const LARGEST = 170_000, LONGEST_SIDE = 1600;
const TAKEN = ["image/png", "image/jpeg", "image/gif", "image/webp"];

function draw(bitmap, side, canvas = document.createElement("canvas")) {
  const scale = Math.min(1, side / Math.max(bitmap.width, bitmap.height));
  canvas.width = Math.ceil(bitmap.width * scale);
  canvas.height = Math.ceil(bitmap.height * scale);
  const context = canvas.getContext("2d");
  context.fillStyle = "white"; // JPEG has no transparency
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas;
}

export async function readImage(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can read.`);
  });
  let blob = file;
  for (let side = LONGEST_SIDE; blob.size > LARGEST || !TAKEN.includes(blob.type); side *= 0.8) {
    blob = await new Promise((resolve) => draw(bitmap, side).toBlob(resolve, "image/jpeg", 0.8));
  }
  const bytes = new Uint8Array(await blob.arrayBuffer());
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

// A canvas, since the content policy allows no `data:` or `blob:` image.
export function thumbnail(image) {
  const canvas = document.createElement("canvas");
  const bytes = Uint8Array.from(atob(image), (character) => character.charCodeAt(0));
  createImageBitmap(new Blob([bytes])).then((bitmap) => draw(bitmap, 320, canvas));
  return canvas;
}
