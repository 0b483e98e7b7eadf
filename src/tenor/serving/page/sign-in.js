// The token is asked for before any request, and remembered for the tab.
import { request, token, WrongToken } from "./api.js";
import { $, settings } from "./settings.js";

function ask(problem = "") {
  $("sign-in").hidden = false;
  $("work").hidden = true;
  $("sign-in-problem").textContent = problem;
  $("token").select();
  $("token").focus();
}

function admit() {
  $("sign-in").hidden = true;
  $("work").hidden = false;
}

/** For a request that failed: if the server has been given another token since, ask again. */
export function askAgainAfter(error) {
  if (!(error instanceof WrongToken)) return;
  token.forget();
  ask("The server no longer accepts that token.");
}

export function signIn() {
  $("sign-in").addEventListener("submit", async (event) => {
    event.preventDefault();
    token.set($("token").value.trim());
    try {
      await request("v1/model");
    } catch (error) {
      token.forget();
      return ask(error.message);
    }
    admit();
    $("text").focus();
  });
  if (settings.needs_token && !token.get()) ask();
  else admit();
}
