// An OpenID Connect issuer for the cluster tests: node issuer.cjs URL FOLDER_WITH_CERT_AND_KEY
const { generateKeyPairSync } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { createServer } = require("node:https");
const { Provider } = require("oidc-provider");

const [url, folder] = process.argv.slice(2);
const staff = { alg: "RS256", seconds: 600, role: "staff" };
const clients = {
  rsa: staff,
  ecdsa: { ...staff, alg: "ES256" },
  eddsa: { ...staff, alg: "EdDSA" },
  brief: { ...staff, seconds: 4 },
  guest: { ...staff, role: "guest" },
};
const keys = [
  generateKeyPairSync("rsa", { modulusLength: 2048 }),
  generateKeyPairSync("ec", { namedCurve: "P-256" }),
  generateKeyPairSync("ed25519"),
].map((pair) => pair.privateKey.export({ format: "jwk" }));

const provider = new Provider(url, {
  jwks: { keys },
  clients: Object.keys(clients).map((name) => ({
    client_id: name,
    client_secret: "secret",
    grant_types: ["client_credentials"],
    redirect_uris: [],
    response_types: [],
  })),
  extraTokenClaims: (_, token) => ({ role: clients[token.clientId].role }),
  ttl: { ClientCredentials: (_, token) => clients[token.clientId].seconds },
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    resourceIndicators: {
      getResourceServerInfo: (_, audience, client) => ({
        audience,
        scope: "",
        accessTokenFormat: "jwt",
        jwt: { sign: { alg: clients[client.clientId].alg } },
      }),
    },
  },
});
const [cert, key] = ["cert", "key"].map((name) => readFileSync(`${folder}/${name}`));
const { hostname, port } = new URL(url);
createServer({ cert, key }, provider.callback()).listen(port, hostname, () => console.log("listening"));
