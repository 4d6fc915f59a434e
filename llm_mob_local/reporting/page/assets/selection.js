// Make the items of a graphic selectable by pointer, touch and arrow keys.
// An item is { text, shapes }, where shapes are SVG elements. The graphic is a single tab stop, however many items it has.
// Returns the graphic, followed by an output that shows the selected item's text.
function enableSelection(graphic, items, itemNoun) {
  if (!items.length) return [graphic];
  const readout = createHtml("output", { class: "readout" }, `Point at a ${itemNoun}, tap it, or use ← and →.`);
  let selectedItem;

  // A map's items can be outside its viewport, where Leaflet empties their paths.
  function getVisibleItems() {
    const viewport = graphic.getBoundingClientRect();
    const isVisible = (shape) => {
      const { left, right, top, bottom } = shape.getBoundingClientRect();
      return shape.getBBox().width > 0 && right > viewport.left && left < viewport.right && bottom > viewport.top && top < viewport.bottom;
    };
    return items.filter(({ shapes }) => shapes.some(isVisible));
  }

  function selectItem(item) {
    if (!item) return;
    for (const shape of selectedItem?.shapes ?? []) shape.classList.remove("selected");
    selectedItem = item;
    for (const shape of item.shapes) shape.classList.add("selected");
    if (readout.value !== item.text) readout.value = item.text; // screen readers announce every assignment
  }

  // Select by distance, because most shapes are too narrow to hit by touch.
  function selectNearestItem({ clientX, clientY }) {
    const measureDistance = (shape) => {
      const { left, right, top, bottom, width } = shape.getBoundingClientRect();
      const offsetX = Math.max(left - clientX, 0, clientX - right);
      const offsetY = Math.max(top - clientY, 0, clientY - bottom);
      return Math.hypot(offsetX, offsetY) + width / 1000; // ties go to the narrower shape
    };
    const visibleItems = getVisibleItems();
    const distances = visibleItems.map(({ shapes }) => Math.min(...shapes.map(measureDistance)));
    selectItem(visibleItems[distances.indexOf(Math.min(...distances))]);
  }

  function handleKey(event) {
    const visibleItems = getVisibleItems();
    const lastIndex = visibleItems.length - 1;
    const current = visibleItems.includes(selectedItem) ? visibleItems.indexOf(selectedItem) : lastIndex + 1;
    const index = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: lastIndex }[event.key];
    if (index === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    selectItem(visibleItems[Math.min(Math.max(index, 0), lastIndex)]);
  }

  graphic.setAttribute("tabindex", 0);
  graphic.addEventListener("pointermove", selectNearestItem);
  graphic.addEventListener("pointerdown", selectNearestItem);
  graphic.addEventListener("keydown", handleKey);
  return [graphic, readout];
}
