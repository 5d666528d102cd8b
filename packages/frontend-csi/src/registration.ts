import { existsSync, readdirSync, rmSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { BackgroundTask, Topology } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { Loop } from '@hawser/sdk/util';
import { socketPath } from './endpoint.js';
import type { Description_Kubelet } from './generated/hawser/v1/admin.js';
import { RegistrationDefinition } from './generated/pluginregistration/registration.js';
import { RpcServer } from './server.js';
import { isListenedOn } from './socket.js';

const TOPOLOGY_MS = 30_000;

/** How kubelet reports a failure after it has validated a plugin, as when the API server is away. Older ones do not retry that. */
const FAILED_LATE = 'plugin registration failed';

/** The plugin of a driver that was taken over would remove a socket of the usual name, and put its own there. */
const STAND_IN_SUFFIX = '-hawser.sock';

/** While the socket of a Hawser that was killed is there, kubelet refuses the old plugin that the name was given back to. */
export async function removeDeadStandIns(kubeletDir: string): Promise<void> {
  const folder = join(kubeletDir, 'plugins_registry');
  const names = existsSync(folder) ? readdirSync(folder) : [];
  for (const path of names.filter((name) => name.endsWith(STAND_IN_SUFFIX)).map((name) => join(folder, name))) {
    if (!(await isListenedOn(path))) rmSync(path, { force: true });
  }
}

/**
 * Registers the driver with kubelet. kubelet looks at each socket in `plugins_registry` when it starts and whenever one
 * appears, so it is enough to keep the socket there, whichever side restarts.
 */
export class Registration {
  status: Description_Kubelet;
  private server: RpcServer | undefined;
  private readonly path: string;
  private topology: Topology | undefined;
  private watching: BackgroundTask | undefined;
  private loop: Loop | undefined;
  private needsRetry = false;

  constructor(
    kubeletDir: string,
    private readonly driver: string,
    private readonly endpoint: string,
    private readonly engine: Engine,
  ) {
    const dir = resolve(kubeletDir);
    this.status = { dir, registered: false };
    const suffix = driver === engine.driverName ? '-reg.sock' : STAND_IN_SUFFIX;
    this.path = socketPath(join(dir, 'plugins_registry', driver + suffix));
  }

  /** A new socket makes kubelet drop whichever plugin has this name, so `mayRenew` can put that off. */
  async start(mayRenew = (): boolean => true): Promise<void> {
    await this.listen();
    const name = "following this node's topology";
    const loop = new Loop({ name, log: this.engine.log, intervalMs: TOPOLOGY_MS }, async (signal) => {
      if (mayRenew()) await (this.needsRetry ? this.renew() : this.renewIfIncomplete(signal));
    });
    this.loop = loop;
    this.watching = this.engine.supervise(name, (signal) => loop.run(signal));
  }

  /** Notes what `NodeGetInfo` has answered. */
  told(topology: Topology): void {
    this.topology = topology;
  }

  async stop(): Promise<void> {
    await this.watching?.stop();
    await this.server?.stop();
    this.server = undefined;
    this.needsRetry = false;
    this.status = { dir: this.status.dir, registered: false };
  }

  private listen(): Promise<void> {
    const { driver, endpoint, engine } = this;
    this.server = new RpcServer(engine);
    this.server.add(RegistrationDefinition, {
      getInfo: () => ({ type: 'CSIPlugin', name: driver, endpoint, supportedVersions: ['1.0.0'] }),
      notifyRegistrationStatus: ({ pluginRegistered: registered, error }) => {
        this.needsRetry = error.includes(FAILED_LATE);
        // Only the first retry comes at once.
        if (this.needsRetry && this.status.error === undefined) this.loop?.trigger();
        this.status = { dir: this.status.dir, registered, error: error || undefined };
        if (registered) engine.log.info('Registered with kubelet.', { driver });
        else engine.log.error('kubelet refused the driver, and will try again.', { driver, error });
        return {};
      },
    });
    return this.server.listen(this.path);
  }

  /**
   * kubelet asks for the topology only when a driver registers, and a back end that was down then could not tell its
   * zone. A value that has changed is no reason: kubelet would refuse the driver over it.
   */
  private async renewIfIncomplete(signal: AbortSignal): Promise<void> {
    const { engine, topology } = this;
    if (!topology) return;
    const missing = Object.keys((await engine.mounts?.topology({ signal })) ?? {}).filter((key) => !(key in topology));
    if (missing.length === 0) return;
    engine.log.info('Registering with kubelet again, now that more of the topology is known.', { keys: missing });
    await this.renew();
    if (this.topology === topology) this.topology = undefined;
  }

  private async renew(): Promise<void> {
    await this.server?.stop();
    await this.listen();
    this.needsRetry = false;
  }
}
