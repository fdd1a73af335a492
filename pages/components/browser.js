// Client-side behavior that Streamlit cannot provide: the workspace cookie, in-app links, notices about failed uploads,
// automatic downloads and the ordering of clicks. layout.py calls this function on every page.
// Streamlit removes a script that contains a less-than sign before a letter.
function initializeDashboard(cookieName, token, replacedToken) {
  const COOKIE_MAX_AGE_SECONDS = 400 * 86400;
  const MAX_PREVIOUS_TOKENS = 150; // the number that fits in a cookie
  const MAX_LISTED_FILES = 8;
  const FILE_CHIP = "[data-testid=stFileChip]";
  const PENDING_UPLOAD = `${FILE_CHIP}:has([data-testid=stFileChipIconSpinner])`;

  const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
  const hasPendingUploads = () => document.querySelector(PENDING_UPLOAD) !== null;
  const hasModifierKey = (event) => event.ctrlKey || event.metaKey || event.shiftKey;

  function readCookieTokens(name) {
    return document.cookie.match(new RegExp(`(?:^|; )${name}=([^;]*)`))?.[1].match(/[A-Z2-7]{24}/g) ?? [];
  }

  function writeCookie(name, value) {
    const secure = location.protocol === "https:" ? "; Secure" : "";
    document.cookie = `${name}=${value}; Max-Age=${COOKIE_MAX_AGE_SECONDS}; Path=/; SameSite=Strict${secure}`;
  }

  // Stores `token` in the cookie, or reloads the page if another tab stored a different token first.
  function syncWorkspaceCookie() {
    const [storedToken] = readCookieTokens(cookieName);
    if (!storedToken || storedToken === token || storedToken === replacedToken) {
      // A replaced token may be the only key to its workspace, so it is added to the history.
      const knownTokens = new Set([storedToken, ...readCookieTokens(`${cookieName}_history`)]);
      const previousTokens = [...knownTokens].filter((knownToken) => knownToken && knownToken !== token);
      if (previousTokens.length) writeCookie(`${cookieName}_history`, previousTokens.slice(0, MAX_PREVIOUS_TOKENS).join("."));
      writeCookie(cookieName, token);
    } else if (sessionStorage.getItem(cookieName) !== storedToken) {
      sessionStorage.setItem(cookieName, storedToken); // prevents a reload loop
      location.reload();
    }
  }

  if (token) syncWorkspaceCookie();
  if (window.isDashboardInitialized) return;
  window.isDashboardInitialized = true;

  // Shows `text` at the top of the window and returns its element. `level` is "info" or "error".
  function showNotice(text, level) {
    const container = document.getElementById("notices") || document.body.appendChild(document.createElement("div"));
    container.id = "notices";
    container.setAttribute("role", "alert");
    const notice = container.appendChild(document.createElement("p"));
    const closeButton = document.createElement("button");
    closeButton.textContent = "Close";
    closeButton.onclick = () => notice.remove();
    notice.className = level;
    notice.append(text, closeButton);
    return notice;
  }

  // In-app links.
  let pendingAnchor;
  function scrollToPendingAnchor() {
    const anchorElement = pendingAnchor && document.querySelector(`.st-key-anchor_${pendingAnchor}:has(h3)`);
    if (!anchorElement) return;
    pendingAnchor = undefined;
    anchorElement.scrollIntoView({ behavior: "smooth" });
  }

  // Scrolls once to the step that the URL names, after the rerun has stopped moving the content above it.
  function scrollToTargetStep() {
    const step = document.querySelector(".step.target:not([data-scrolled])");
    if (!step) return;
    step.dataset.scrolled = "";
    const timer = setInterval(() => {
      if (!document.querySelector("[data-test-script-state=notRunning]")) return;
      clearInterval(timer);
      step.scrollIntoView({ block: "center" });
    }, 100);
  }

  // Sorting or paging replaces a table's HTML, which drops the focus and leaves the view at the old last row.
  let pendingTableLink;
  const queryTables = (key) => queryAll("[data-table-key]").filter((table) => table.dataset.tableKey === key);

  // Records `link`, if it sorts or pages a table, for `restoreTableFocus`.
  function recordTableLink(link) {
    const table = link?.closest("th, .pagination")?.closest("[data-table-key]");
    if (!table) {
      pendingTableLink = undefined;
      return;
    }
    const key = table.dataset.tableKey;
    const selector = link.rel ? `a[rel=${link.rel}]` : `th:nth-child(${link.closest("th").cellIndex + 1}) a`;
    const scrollLeft = table.querySelector(".sheet").scrollLeft;
    pendingTableLink = { link, key, selector, scrollLeft, tableIndex: queryTables(key).indexOf(table) };
  }

  // Once the recorded link's table is replaced, shows its first row and focuses the link's counterpart.
  function restoreTableFocus() {
    if (!pendingTableLink || pendingTableLink.link.isConnected) return;
    const { key, selector, scrollLeft, tableIndex } = pendingTableLink;
    const table = queryTables(key)[tableIndex];
    if (!table) return;
    pendingTableLink = undefined;
    table.querySelector(".sheet").scrollLeft = scrollLeft;
    table.querySelector(".table-top").scrollIntoView({ block: "nearest" });
    (table.querySelector(selector) ?? table.querySelector(".pagination a"))?.focus({ preventScroll: true });
  }

  // A table that is wider than its frame becomes compact, and then dense, so that its last column stays in view.
  const DENSITY_CLASSES = ["compact", "dense"];
  const fittedSizes = new WeakMap();
  const getSize = (sheet) => `${sheet.offsetWidth}x${sheet.offsetHeight}`;

  function fitTable(sheet) {
    if (fittedSizes.get(sheet) === getSize(sheet)) return;
    sheet.classList.remove(...DENSITY_CLASSES);
    for (const name of DENSITY_CLASSES) sheet.classList.toggle(name, sheet.scrollWidth > sheet.clientWidth);
    fittedSizes.set(sheet, getSize(sheet));
  }

  const tableResizeObserver = new ResizeObserver((entries) => requestAnimationFrame(() => {
    for (const { target: sheet } of entries) {
      if (sheet.isConnected) fitTable(sheet);
      else tableResizeObserver.unobserve(sheet);
    }
  }));

  function observeNewTables() {
    for (const sheet of queryAll(".sheet:not([data-observed])")) {
      sheet.dataset.observed = "";
      fitTable(sheet); // before its first paint, so that it is not drawn twice
      tableResizeObserver.observe(sheet);
    }
  }

  // Streamlit renders the current URL on every popstate event, so the session survives and Back works.
  function navigateTo(relativeUrl) {
    const currentUrl = new URL(location);
    const targetUrl = new URL(relativeUrl, location);
    const anchor = targetUrl.hash.slice(1);
    targetUrl.hash = "";
    if (targetUrl.href !== currentUrl.href) history.pushState(null, "", targetUrl);
    dispatchEvent(new PopStateEvent("popstate"));
    pendingAnchor = anchor;
    scrollToPendingAnchor();
    const isOtherRound = currentUrl.searchParams.get("round") !== targetUrl.searchParams.get("round");
    if (currentUrl.pathname !== targetUrl.pathname || isOtherRound) document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
  }

  // Returns the URL of the chart mark that `event` clicked, or undefined. A canvas has no element for a mark, but Vega
  // adds `item` and `vega` to a click on a chart that has a selection, as the heat map does.
  function getMarkUrl(event) {
    const mark = event.item ?? event.target.__data__;
    const datum = mark?.datum;
    if (!datum?.link || datum.start === undefined) return datum?.link;
    // A strip of the heat map spans several rounds, so the click's position selects one.
    const start = Number(datum.start);
    const end = Number(datum.end);
    const roundIndex = start + Math.floor((Math.max(event.vega.x() - mark.x, 0) / mark.width) * (end - start));
    const taskIds = JSON.parse(document.querySelector("[data-task-ids]").dataset.taskIds);
    return `${datum.link}&round=${encodeURIComponent(taskIds[Math.min(roundIndex, end - 1)])}`;
  }

  addEventListener("click", (event) => {
    const url = event.target.closest("a[data-go]")?.getAttribute("href") || getMarkUrl(event);
    if (!url || hasModifierKey(event)) return;
    event.preventDefault();
    if (hasPendingUploads()) showNotice("Your files are still uploading. Click again when the upload has finished.", "info");
    else {
      recordTableLink(event.target.closest("a[data-go]"));
      navigateTo(url);
    }
  });

  // Review cards. The second click of a double click, or a key repeat, would answer the next card before it is seen.
  addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest(".st-key-answers button, [class*=st-key-undo_] button")) event.stopPropagation();
  }, true);
  addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches(".st-key-answers input")) setTimeout(() => event.target.blur());
    if (event.repeat && document.querySelector(".st-key-answers") && !event.target.matches("input") && /^[123u]$/i.test(event.key)) {
      event.stopImmediatePropagation();
    }
  }, true);

  // Moves the focus into a popover and back. A popover is at the end of the DOM, where Tab would reach it last.
  let openPopover;
  let popoverButton;
  function updatePopoverFocus() {
    const popover = document.querySelector("[data-testid=stPopoverBody]");
    if (popover === openPopover) return;
    openPopover = popover;
    if (popover) {
      popoverButton = document.querySelector("[data-testid=stPopover] [aria-expanded=true]");
      popover.tabIndex = -1;
      popover.focus({ preventScroll: true });
    } else if (document.activeElement === document.body) popoverButton?.focus({ preventScroll: true });
  }

  // Uploads that never reach the server.
  const getFileName = (chip) => chip.querySelector("[data-testid=stFileChipName]").title;

  function formatFileNames(chips) {
    const names = chips.slice(0, MAX_LISTED_FILES).map(getFileName);
    return names.join(", ") + (chips.length > MAX_LISTED_FILES ? ` and ${chips.length - MAX_LISTED_FILES} more` : "");
  }

  // Shows `formatMessage(names)` for the files of `chips`, until each has been uploaded again.
  const uploadFailures = new Set();
  function reportFailedUploads(chips, formatMessage) {
    const notice = showNotice(formatMessage(formatFileNames(chips)), "error");
    // A file of the same name that is already listed is another file, and not a retry.
    const ignoredChips = new WeakSet(queryAll(`${FILE_CHIP}:not([aria-invalid])`));
    uploadFailures.add({ chips, formatMessage, notice, ignoredChips });
  }

  // Removes each file that has since been uploaded from its failure notice and from the uploader's list.
  function clearRetriedUploads() {
    for (const failure of uploadFailures) {
      for (const chip of queryAll(`${FILE_CHIP}:not([aria-invalid], ${PENDING_UPLOAD})`)) {
        if (failure.ignoredChips.has(chip)) continue;
        failure.ignoredChips.add(chip);
        const index = failure.chips.findIndex((failedChip) => getFileName(failedChip) === getFileName(chip));
        if (index === -1) continue;
        const [failedChip] = failure.chips.splice(index, 1);
        if (failedChip !== chip) failedChip.style.display = "none";
        reportedChips.delete(chip);
        failure.notice.firstChild.textContent = failure.formatMessage(formatFileNames(failure.chips));
      }
      if (failure.chips.length) continue;
      failure.notice.remove();
      uploadFailures.delete(failure);
    }
  }

  function reportInterruptedUploads(mutations) {
    const removedElements = mutations.flatMap((mutation) => [...mutation.removedNodes]).filter((node) => node.querySelector);
    const chips = removedElements.flatMap((element) => queryAll(`[data-testid=stFileUploaderDropzone] ${PENDING_UPLOAD}`, element));
    if (chips.length) reportFailedUploads(chips, (names) => `Not read, because the page changed during the upload: ${names}.`);
  }

  const reportedChips = new WeakSet();
  function reportRejectedUploads() {
    const chips = queryAll(`${FILE_CHIP}[aria-invalid]`).filter((chip) => !reportedChips.has(chip));
    if (!chips.length) return;
    for (const chip of chips) reportedChips.add(chip);
    const reason = document.getElementById(chips[0].getAttribute("aria-describedby"))?.textContent ?? "";
    const explanation = reason.includes("AxiosError") ? "The upload did not reach the server. Try again." : reason;
    reportFailedUploads(chips, (names) => `Not read: ${names}. ${explanation}`);
  }

  // Actions that the server requests by rendering an element with a new id.
  async function copyToClipboard(textElement) {
    const statusElement = textElement.previousElementSibling;
    try {
      await navigator.clipboard.writeText(textElement.textContent);
      statusElement.textContent = "Copied.";
    } catch {
      getSelection().selectAllChildren(textElement);
      statusElement.textContent = "The text is selected below. Press Ctrl+C or ⌘C.";
    }
    statusElement.scrollIntoView({ block: "nearest" });
  }

  const handledIds = new Set();
  function runOnce(id, action) {
    if (handledIds.has(id)) return;
    handledIds.add(id);
    action();
  }

  function handleMutations(mutations) {
    reportInterruptedUploads(mutations);
    reportRejectedUploads();
    clearRetriedUploads();
    for (const button of queryAll("[class*=st-key-auto_click_] button:enabled")) {
      const [id] = button.closest("[class*=st-key-auto_click_]").className.match(/auto_click_\w+/);
      runOnce(id, () => button.click());
    }
    scrollToPendingAnchor();
    scrollToTargetStep();
    observeNewTables();
    restoreTableFocus();
    updatePopoverFocus();
    for (const element of queryAll("[data-copy-id]")) runOnce(element.dataset.copyId, () => copyToClipboard(element));
    for (const element of queryAll("[data-scroll-id]")) {
      runOnce(element.dataset.scrollId, () => element.scrollIntoView({ block: "nearest" }));
    }
  }

  new MutationObserver(handleMutations)
    .observe(document.body, { childList: true, subtree: true, attributes: true, attributeFilter: ["aria-invalid", "data-scroll-id"] });
  handleMutations([]); // a fast server renders the whole page before this script runs

  // Deferred navigation. A page link holds the settings that it was rendered with, and leaving a page or a tab removes
  // its uploaders. So a click on either is replayed after pending reruns and uploads have finished.
  const NAVIGATION_TARGET = "[data-testid=stPageLink-NavLink], [role=tab]";
  const RERUN_TIMEOUT_MS = 6000;
  const RERUN_START_TIMEOUT_MS = 1000; // a busy server is slow to start a rerun
  const INPUT_DEBOUNCE_MS = 150;
  const UPLOAD_DEBOUNCE_MS = 500;
  const POLL_INTERVAL_MS = 40;
  let lastInputTime = 0;
  let lastStateChangeTime = 0;
  let cancelDeferredClick;

  new MutationObserver(() => (lastStateChangeTime = Date.now()))
    .observe(document.body, { subtree: true, attributeFilter: ["data-test-script-state"] });

  function isRerunPending() {
    // A script that only shows a progress bar has already rendered its links.
    const isIdle = document.querySelector("[data-test-script-state=notRunning], [data-testid=stProgress]:not(.st-key-queue *)");
    const delay = lastStateChangeTime > lastInputTime ? INPUT_DEBOUNCE_MS : RERUN_START_TIMEOUT_MS;
    return !isIdle || delay > Date.now() - lastInputTime;
  }

  // Clicks the current element with the text of `target`, once uploads have finished and `isLinkStale()` is false.
  function deferClick(target, isLinkStale) {
    cancelDeferredClick?.();
    const notice = hasPendingUploads() ? showNotice("The page will change when the upload has finished.", "info") : undefined;
    let lastUploadTime = 0;
    const timer = setInterval(() => {
      if (hasPendingUploads()) lastUploadTime = Date.now();
      if (UPLOAD_DEBOUNCE_MS > Date.now() - lastUploadTime || isLinkStale()) return;
      cancelDeferredClick();
      queryAll(NAVIGATION_TARGET).find((element) => element.textContent === target.textContent)?.click();
    }, POLL_INTERVAL_MS);
    cancelDeferredClick = () => {
      clearInterval(timer);
      notice?.remove();
    };
  }

  addEventListener("click", (event) => {
    if (!event.isTrusted) return;
    const target = event.target.closest(NAVIGATION_TARGET);
    if (!target) lastInputTime = Date.now();
    if (!target || hasModifierKey(event)) return;
    const clickTime = Date.now();
    const isLinkStale = () => target.matches("a") && RERUN_TIMEOUT_MS > Date.now() - clickTime && isRerunPending();
    if (!hasPendingUploads() && !isLinkStale()) return;
    event.preventDefault();
    event.stopPropagation();
    deferClick(target, isLinkStale);
  }, true);
  addEventListener("beforeunload", (event) => {
    if (hasPendingUploads()) event.preventDefault();
  });
}
