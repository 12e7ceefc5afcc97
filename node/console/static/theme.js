// The choice of light or dark. It is loaded before the page is drawn, so that nothing flashes.
{
  const { dataset } = document.documentElement;
  if (localStorage.getItem("theme")) dataset.theme = localStorage.getItem("theme");
  document.addEventListener("click", ({ target }) => {
    if (!target.closest("#theme")) return;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
    localStorage.setItem("theme", dataset.theme);
  });
}
