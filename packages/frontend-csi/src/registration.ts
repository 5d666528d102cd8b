import { join, resolve } from 'node:path';
import type { BackgroundTask, Topology } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { Loop } from '@hawser/sdk/util';
import { socketPath } from './endpoint.js';
import type { Description_Kubelet } from './generated/hawser/v1/admin.js';
import { RegistrationDefinition } from './generated/pluginregistration/registration.js';
import { RpcServer } from './server.js';

const TOPOLOGY_MS = 30_000;

/**
 * Registers the driver with kubelet. kubelet looks at each socket in `plugins_registry` when it starts and whenever one
 * appears, and retries a registration that failed, so it is enough to keep the socket there, whichever side restarts.
 */
export class Registration {
  status: Description_Kubelet;
  private server: RpcServer | undefined;
  private readonly path: string;
  private topology: Topology | undefined;
  private watching: BackgroundTask | undefined;

  constructor(
    kubeletDir: string,
    private readonly driver: string,
    private readonly endpoint: string,
    private readonly engine: Engine,
  ) {
    const dir = resolve(kubeletDir);
    this.status = { dir, registered: false };
    this.path = socketPath(join(dir, 'plugins_registry', `${driver}-reg.sock`));
  }

  async start(): Promise<void> {
    await this.listen();
    const name = "following this node's topology";
    const loop = new Loop({ name, log: this.engine.log, intervalMs: TOPOLOGY_MS }, (signal) =>
      this.renewIfIncomplete(signal),
    );
    this.watching = this.engine.supervise(name, (signal) => loop.run(signal));
  }

  /** Notes what `NodeGetInfo` has answered. */
  told(topology: Topology): void {
    this.topology = topology;
  }

  async stop(): Promise<void> {
    await this.watching?.stop();
    await this.server?.stop();
  }

  private listen(): Promise<void> {
    const { driver, endpoint, engine } = this;
    this.server = new RpcServer(engine);
    this.server.add(RegistrationDefinition, {
      getInfo: () => ({ type: 'CSIPlugin', name: driver, endpoint, supportedVersions: ['1.0.0'] }),
      notifyRegistrationStatus: ({ pluginRegistered: registered, error }) => {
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
    await this.server?.stop();
    await this.listen();
    if (this.topology === topology) this.topology = undefined;
  }
}
