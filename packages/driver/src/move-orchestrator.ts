import type { Engine, MoveOrchestrator } from '@hawser/sdk/engine';

/** Has a cluster's pods and PVs follow a volume that moves. Nothing is loaded or connected until one does. */
export function kubeMoveOrchestrator(
  engine: () => Promise<Engine>,
  namespace: string | undefined,
): MoveOrchestrator & { close(): void } {
  let opened: Promise<MoveOrchestrator> | undefined;
  let client: { close(): void } | undefined;
  const connect = async (): Promise<MoveOrchestrator> => {
    const [{ connectKube }, { createMoveOrchestrator }] = await Promise.all([
      import('@hawser/kube'),
      import('@hawser/kube-controllers'),
    ]);
    const kube = (client = await connectKube());
    return createMoveOrchestrator({ client: kube, engine, namespace });
  };
  const open = (): Promise<MoveOrchestrator> =>
    (opened ??= connect().catch((error: unknown) => {
      opened = undefined;
      throw error;
    }));
  return {
    check: async (...call) => (await open()).check(...call),
    stopUsers: async (...call) => (await open()).stopUsers(...call),
    follow: async (...call) => (await open()).follow(...call),
    close: () => client?.close(),
  };
}
