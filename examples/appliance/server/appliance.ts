import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join, resolve } from 'node:path';
import { undefinedIfMissing } from '@hawser/sdk';
import { serve } from './rest.js';
import { routesOf } from './routes.js';
import { Storage } from './storage.js';
import { Tgtd } from './tgtd.js';

const CHAP_USER = 'hawser';

export interface Options {
  /** For its volumes and its secrets. tgtd's socket is there too, so the path must be short. */
  readonly dir: string;
  /** The IPv4 address to listen on. Loopback by default. */
  readonly address?: string;
  /** The address that initiators reach it by, if that is another. */
  readonly advertise?: string;
  /** Free ones by default. */
  readonly port?: number;
  readonly iscsiPort?: number;
}

/** Starts the REST API, and the iSCSI target behind it. `config` is what the back end needs to use them. */
export async function startAppliance(options: Options) {
  const { address = '127.0.0.1', advertise = address, port = 0, iscsiPort = 0 } = options;
  const dir = resolve(options.dir);
  await mkdir(dir, { recursive: true, mode: 0o700 });
  const [tokenFile, chapFile] = [join(dir, 'token'), join(dir, 'chap')];
  const [token, password] = [await secret(tokenFile), await secret(chapFile)];

  const { tgtd, port: portalPort } = await Tgtd.start(dir, `${address}:${iscsiPort}`);
  const storage = new Storage(dir, tgtd, CHAP_USER);
  const server = createServer(serve(routesOf(storage, `${advertise}:${portalPort}`), token));
  async function stop(): Promise<void> {
    server.close().closeAllConnections();
    await tgtd.stop();
  }

  try {
    await tgtd.admin('account', 'new', { user: CHAP_USER, password });
    await storage.load();
    await once(server.listen(port, address), 'listening');
  } catch (error) {
    await stop();
    throw error;
  }
  const url = `http://${advertise}:${(server.address() as AddressInfo).port}`;
  return { config: { url, tokenFile, chapFile }, stop };
}

/** Made at the first start. */
async function secret(file: string): Promise<string> {
  const value = (await readFile(file, 'utf8').catch(undefinedIfMissing)) ?? randomBytes(8).toString('hex');
  await writeFile(file, value, { mode: 0o600 });
  return value.trim();
}
