import { createRequire } from 'node:module';
import { InvalidArgument } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { adminHandlers } from './admin.js';
import { controllerHandlers } from './controller.js';
import { socketPath } from './endpoint.js';
import { ControllerDefinition } from './generated/csi/v1/controller.js';
import { GroupControllerDefinition } from './generated/csi/v1/group_controller.js';
import { IdentityDefinition } from './generated/csi/v1/identity.js';
import { NodeDefinition } from './generated/csi/v1/node.js';
import { AdminDefinition } from './generated/hawser/v1/admin.js';
import { groupControllerHandlers } from './group-controller.js';
import { identityHandlers } from './identity.js';
import { nodeHandlers } from './node.js';
import { Registration } from './registration.js';
import { RpcServer } from './server.js';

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

/** Serves an engine as the CSI driver `engine.driverName`, with the services that its role has. */
export async function serveCsi(engine: Engine, { endpoint, kubeletDir }: CsiOptions): Promise<CsiServer> {
  const { controller, mounts } = engine;
  const server = new RpcServer(engine);
  let registration: Registration | undefined;
  const stop = async (): Promise<void> => {
    await Promise.all([registration?.stop(), server.stop()]);
  };

  server.add(IdentityDefinition, identityHandlers(engine, version));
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
  server.add(
    AdminDefinition,
    adminHandlers(engine, version, () => registration?.status),
  );

  try {
    const path = socketPath(endpoint);
    if (mounts && kubeletDir !== undefined)
      registration = new Registration(kubeletDir, engine.driverName, path, engine);
    await server.listen(path);
    await registration?.start();
  } catch (error) {
    await stop();
    throw error instanceof RangeError ? new InvalidArgument(error.message, { cause: error }) : error;
  }
  return { registration: () => registration?.status, stop };
}
