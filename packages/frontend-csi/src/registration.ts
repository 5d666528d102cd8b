import { join, resolve } from 'node:path';
import type { Engine } from '@hawser/sdk/engine';
import { socketPath } from './endpoint.js';
import type { Description_Kubelet } from './generated/hawser/v1/admin.js';
import { RegistrationDefinition } from './generated/pluginregistration/registration.js';
import { RpcServer } from './server.js';

/**
 * Registers the driver with kubelet. kubelet looks at each socket in `plugins_registry` when it starts and whenever one
 * appears, and retries a registration that failed, so it is enough to keep the socket there, whichever side restarts.
 */
export class Registration {
  status: Description_Kubelet;
  private readonly server: RpcServer;
  private readonly path: string;

  constructor(kubeletDir: string, driver: string, endpoint: string, engine: Engine) {
    const { log } = engine;
    const dir = resolve(kubeletDir);
    this.status = { dir, registered: false };
    this.path = socketPath(join(dir, 'plugins_registry', `${driver}-reg.sock`));
    this.server = new RpcServer(engine);
    this.server.add(RegistrationDefinition, {
      getInfo: () => ({ type: 'CSIPlugin', name: driver, endpoint, supportedVersions: ['1.0.0'] }),
      notifyRegistrationStatus: ({ pluginRegistered: registered, error }) => {
        this.status = { dir, registered, error: error || undefined };
        if (registered) log.info('Registered with kubelet.', { driver });
        else log.error('kubelet refused the driver, and will try again.', { driver, error });
        return {};
      },
    });
  }

  start(): Promise<void> {
    return this.server.listen(this.path);
  }

  stop(): Promise<void> {
    return this.server.stop();
  }
}
