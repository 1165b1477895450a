// An HTTP/2 server on loopback. It prints its port with TLS and its port without, and lists each
// request in `heard`. It ends with its input.
const fs = require("fs");
const http2 = require("http2");

let meeting = [];
const routes = {
  // Answers only once 20 requests are under way.
  "/meet": (_, reply) => {
    if (meeting.push(reply) === 20) meeting.splice(0).forEach(it => it.end("met"));
  },
  "/mirror": (request, reply) => request.pipe(reply),
  // Sends each message back as it comes, and the credentials in a trailer.
  "/grpc": (request, reply) => {
    reply.setHeader("content-type", "application/grpc");
    request.on("data", message => reply.write(message)).on("end", () => {
      const late = request.trailers.late;
      reply.addTrailers({"grpc-status": "0", "grpc-message": request.headers.authorization, late});
      reply.end();
    });
  },
  "/packed": (_, reply) => reply.writeHead(200, {"content-encoding": "gzip"}).end("packed"),
  "/reset": request => request.stream.close(http2.constants.NGHTTP2_ENHANCE_YOUR_CALM),
  "/goodbye": (request, reply) => {
    request.stream.session.close();
    reply.end("goodbye\n");
  },
  "/endless": (_, reply) => reply.write("begun\n"),
};

function serve(request, reply) {
  const given = request.headers.authorization;
  request.stream?.on("error", () => {});
  fs.appendFileSync("heard", `${request.httpVersion} ${request.method} ${request.url} ${given}\n`);
  const echo = () => reply.writeHead(200, {echo: `${given}`}).end(`<${given}>\n`);
  (routes[request.url] ?? echo)(request, reply);
}

const identity = {cert: fs.readFileSync("server.pem"), key: fs.readFileSync("server.key")};
const servers = [http2.createSecureServer({...identity, allowHTTP1: true}, serve), http2.createServer(serve)];
const listen = server => new Promise(done => server.listen(0, "127.0.0.1", () => done(server.address().port)));
Promise.all(servers.map(listen)).then(ports => console.log(ports.join(" ")));
process.stdin.on("end", () => process.exit()).resume();
