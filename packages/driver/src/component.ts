/** A running piece of a driver: the engine, a front end, a controller or the metrics server. */
export interface Component {
  stop(): Promise<void>;
}

/** Starts a component that uses `client`, and closes the client when the component stops or fails to start. */
export async function owning(client: { close(): void }, start: () => Promise<Component>): Promise<Component> {
  try {
    const component = await start();
    return { stop: () => component.stop().finally(() => client.close()) };
  } catch (error) {
    client.close();
    throw error;
  }
}
