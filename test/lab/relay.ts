import { once } from 'node:events';
import { type AddressInfo, type NetConnectOpts, type Socket, connect, createServer } from 'node:net';

export type Relay = Awaited<ReturnType<typeof startRelay>>;

/** A loopback port that leads to `target`, over a link that a test can break. */
export async function startRelay(target: NetConnectOpts) {
  const sockets = new Set<Socket>();
  let state: 'up' | 'cut' | 'silent' = 'up';
  let received = 0;
  const keep = (socket: Socket) => {
    sockets.add(socket);
    return socket.on('error', () => socket.destroy()).on('close', () => sockets.delete(socket));
  };
  const server = createServer({ noDelay: true }, (near) => {
    keep(near);
    if (state === 'cut') near.resetAndDestroy();
    if (state !== 'up') return;
    const far = keep(connect({ ...target, noDelay: true }));
    far.on('data', (data) => (received += data.length));
    near.pipe(far).pipe(near);
    near.on('close', () => far.destroy());
    far.on('close', () => !far.isPaused() && near.destroy());
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  const cut = () => {
    state = 'cut';
    for (const socket of sockets) socket.destroy();
  };
  return {
    port: (server.address() as AddressInfo).port,
    /** The bytes that the target has sent. */
    received: () => received,
    /** Resets every connection, and each new one. */
    cut,
    /** Passes nothing more on, and closes nothing. The connections open until `restore` stay dead for good. */
    silence() {
      state = 'silent';
      for (const socket of sockets) socket.unpipe().pause();
    },
    /** Accepts new connections and never answers them. Those that are open go on. */
    ignoreNew: () => void (state = 'silent'),
    restore: () => void (state = 'up'),
    close() {
      cut();
      server.close();
    },
  };
}
