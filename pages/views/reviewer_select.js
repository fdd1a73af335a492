// Stores `encodedName` in the cookie `cookieName`, if there is one, and makes the reviewer box give up the focus once a
// name is chosen: the answer shortcuts would otherwise edit the name.
function initializeReviewerSelect(cookieName, encodedName) {
  const COOKIE_MAX_AGE_SECONDS = 400 * 86400;
  const INPUT = ".st-key-reviewer_select input";

  if (cookieName) {
    const maxAge = encodedName ? COOKIE_MAX_AGE_SECONDS : 0;
    const secure = location.protocol === "https:" ? "; Secure" : "";
    document.cookie = `${cookieName}=${encodedName}; Max-Age=${maxAge}; Path=/; SameSite=Strict${secure}`;
  }
  if (window.isReviewerSelectInitialized) return;
  window.isReviewerSelectInitialized = true;

  const blurInput = () => setTimeout(() => document.querySelector(INPUT)?.blur());
  addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.isComposing && event.target.matches(INPUT)) blurInput();
  }, true);
  addEventListener("click", (event) => {
    if (event.target.closest("[role=option]")) blurInput();
  }, true);
}
