import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { InvalidArgument } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { adminHandlers } from './admin.js';
import { controllerHandlers } from './controller.js';
import { socketPath } from './endpoint.js';
import { ControllerDefinition } from './generated/csi/v1/controller.js';
import { GroupControllerDefinition } from './generated/csi/v1/group_controller.js';
import { IdentityDefinition } from './generated/csi/v1/identity.js';
import { NodeDefinition } from './generated/csi/v1/node.js';
import { AdminDefinition, type Description_Kubelet } from './generated/hawser/v1/admin.js';
import { groupControllerHandlers } from './group-controller.js';
import { identityHandlers } from './identity.js';
import { nodeHandlers } from './node.js';
import { OldPlugin } from './old-plugin.js';
import { Registration, removeDeadStandIns } from './registration.js';
import { RpcServer } from './server.js';
import { Succession } from './succession.js';

/** Where to serve CSI. */
export interface CsiOptions {
  /** `unix:///PATH`. kubelet is given the same path, so in a container it must be the host's. */
  readonly endpoint: string;
  /**
   * kubelet's root folder, usually `/var/lib/kubelet`. With it, a process that has the node's role registers itself,
   * and refuses a path at which kubelet would not see the mount.
   */
  readonly kubeletDir?: string;
}

/** A CSI driver that is being served. Outsiders only call it. */
export interface CsiServer {
  /** Whether the kubelet with the root folder `dir` has registered the driver. `undefined` if none was asked to. */
  registration(): { readonly dir: string; readonly registered: boolean; readonly error?: string } | undefined;
  /** Removes the sockets, and lets the calls under way finish. The engine keeps running. */
  stop(): Promise<void>;
}

const { version } = createRequire(import.meta.url)('../package.json') as { version: string };

/** One name under which the engine is served. */
interface Service {
  readonly server: RpcServer;
  readonly registration?: Registration;
}

/**
 * Serves an engine as the CSI driver `engine.driverName`, with the services that its role has. Each driver that it has taken
 * over is served too, on `DRIVER.sock` beside the endpoint.
 */
export async function serveCsi(engine: Engine, { endpoint, kubeletDir }: CsiOptions): Promise<CsiServer> {
  const services: Service[] = [];
  const successions: Succession[] = [];
  const registration = (): Description_Kubelet | undefined => services[0]?.registration?.status;
  const admin = adminHandlers(engine, version, () => ({
    kubelet: registration(),
    takenOver: engine.takenOver.map((driver, index) => successions[index]?.status ?? { driver, kubelet: undefined }),
  }));
  const stop = async (): Promise<void> => {
    const leave = async (): Promise<void> => {
      await Promise.all([services[0]?.registration?.stop(), ...successions.map((succession) => succession.stop())]);
    };
    await Promise.all([leave(), ...services.map(({ server }) => server.stop())]);
  };

  try {
    const path = socketPath(endpoint);
    if (engine.mounts && kubeletDir !== undefined) await removeDeadStandIns(kubeletDir);
    for (const name of [engine.driverName, ...engine.takenOver]) {
      const isOwn = name === engine.driverName;
      const socket = isOwn ? path : socketPath(join(dirname(path), `${name}.sock`));
      const service = serviceOf(engine, name, socket, kubeletDir);
      services.push(service);
      service.server.add(AdminDefinition, admin);
      await service.server.listen(socket);
      if (!service.registration) continue;
      if (isOwn) await service.registration.start();
      else
        successions.push(
          new Succession(
            name,
            new OldPlugin(service.registration.status.dir, name, engine, `${socket}.old-plugin`),
            service.registration,
            engine,
          ),
        );
    }
    for (const succession of successions) succession.start();
  } catch (error) {
    await stop();
    throw error instanceof RangeError ? new InvalidArgument(error.message, { cause: error }) : error;
  }
  return { registration, stop };
}

function serviceOf(engine: Engine, name: string, socket: string, kubeletDir: string | undefined): Service {
  const { controller, mounts } = engine;
  const server = new RpcServer(engine, name === engine.driverName ? undefined : name);
  const registration =
    mounts && kubeletDir !== undefined ? new Registration(kubeletDir, name, socket, engine) : undefined;
  server.add(IdentityDefinition, identityHandlers(engine, name, version));
  if (controller) server.add(ControllerDefinition, controllerHandlers(controller, engine));
  if (controller && engine.abilities.snapshots)
    server.add(GroupControllerDefinition, groupControllerHandlers(controller));
  // A caller may ask any process for its node capabilities, even a controller.
  server.add(
    NodeDefinition,
    mounts
      ? nodeHandlers(mounts, engine, kubeletDir !== undefined, (told) => registration?.told(told))
      : { nodeGetCapabilities: () => ({}) },
  );
  return { server, registration };
}
