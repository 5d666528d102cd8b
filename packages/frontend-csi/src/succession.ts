import { type BackgroundTask, messageOf } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { Loop } from '@hawser/sdk/util';
import type { Description_Takeover } from './generated/hawser/v1/admin.js';
import type { OldPlugin } from './old-plugin.js';
import type { Registration } from './registration.js';

/** Longer than kubelet takes to drop a driver whose socket has gone. */
const CHECK_MS = 2000;

/**
 * Registers under the name of a driver that was taken over, once its plugin and its mounts have left this node. Until then
 * kubelet would send Hawser the calls for mounts that only that plugin can undo.
 */
export class Succession {
  private obstacle: string | undefined;
  private isRegistering = false;
  private watching: BackgroundTask | undefined;

  constructor(
    private readonly driver: string,
    private readonly oldPlugin: OldPlugin,
    private readonly registration: Registration,
    private readonly engine: Engine,
  ) {}

  get status(): Description_Takeover {
    const { driver, obstacle, registration } = this;
    return { driver, kubelet: registration.status, obstacle };
  }

  start(): void {
    const name = `watching for the old plugin of ${this.driver}`;
    const loop = new Loop({ name, log: this.engine.log, intervalMs: CHECK_MS }, () => this.check());
    this.watching = this.engine.supervise(name, (signal) => loop.run(signal));
  }

  async stop(): Promise<void> {
    await this.watching?.stop();
    await this.registration.stop();
  }

  private async check(): Promise<void> {
    const { driver, engine, registration } = this;
    const before = this.obstacle;
    this.obstacle = await this.findObstacle().catch(
      (error: unknown) => `It is not known whether the old plugin of ${driver} has left: ${messageOf(error)}`,
    );
    if (this.obstacle !== undefined) {
      if (this.obstacle !== before) engine.log.warn(this.obstacle, { driver });
      return;
    }
    // kubelet drops a driver by its name, so the old plugin's leaving must not come after Hawser's arrival.
    if (before !== undefined) {
      await registration.stop();
      this.isRegistering = false;
    } else if (!this.isRegistering) {
      await registration.start(() => this.obstacle === undefined);
      this.isRegistering = true;
    }
  }

  /** Once Hawser has registered it stays, since its own mounts may need it. */
  private async findObstacle(): Promise<string | undefined> {
    if (!this.isRegistering) return this.oldPlugin.obstacle();
    const socket = await this.oldPlugin.liveSocket();
    return (
      socket && `The old plugin of ${this.driver} listens on ${socket} again, beside Hawser. Remove it from this node.`
    );
  }
}
