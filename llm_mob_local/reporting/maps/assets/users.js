// What the predictions and itinerary pages share: choosing a user, and formatting a probability.

const rowsByUser = Map.groupBy(rows, (row) => row.user_id);
const [searchInput, userSelect] = ["find", "user"].map(getElement);

function formatProbability(probability) {
  if (probability == null) return "–";
  return probability < 0.001 ? "under 0.1%" : `${(100 * probability).toFixed(1)}%`;
}

// Select `preferred` if it is one of the `choices`, and otherwise the first.
function setOptions(select, choices, preferred) {
  const options = document.createDocumentFragment();
  for (const choice of choices) options.append(new Option(choice, choice));
  select.replaceChildren(options);
  if (choices.includes(preferred)) select.value = preferred;
}

// Select `user`, or the first user if it is null, and call `showUser`. Return whether the user exists.
function restoreUser(user, showUser) {
  const isMissing = user !== null && !rowsByUser.has(user);
  searchInput.value = "";
  setOptions(userSelect, [...rowsByUser.keys()], user);
  if (isMissing) userSelect.selectedIndex = -1;
  showUser();
  if (isMissing) {
    getElement("question").textContent = "";
    showError(`This page has no user ${user}. Choose one from the list.`);
  }
  return !isMissing;
}

// Call `showUser` whenever the search or the list selects another user.
function watchUser(showUser) {
  userSelect.onchange = () => showUser();
  searchInput.oninput = () => {
    const query = searchInput.value.trim();
    const matches = [...rowsByUser.keys()].filter((user) => user.toLowerCase().includes(query.toLowerCase()));
    setOptions(userSelect, matches, rowsByUser.has(query) ? query : userSelect.value);
    showUser();
  };
}
