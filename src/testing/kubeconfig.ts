export function kubeconfig(user, cluster = {}, more = {}) {
  return JSON.stringify({
    "current-context": "here",
    contexts: [{ name: "here", context: { cluster: "near", user: "me" } }],
    clusters: [{ name: "far" }, { name: "near", cluster: { server: "https://api.example/", ...cluster } }],
    users: [{ name: "me", user }],
    ...more,
  });
}
