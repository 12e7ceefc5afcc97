"""meshpost as tools for a model, whichever program runs the model.

    async with Toolbox() as toolbox:
        offered = await toolbox.tools()
        answer = await toolbox.call("send", {"to": "pm", "body": "Ready."})
        ...  # Give answer.text to the model.
        await answer.handed_over()

Each of meshpost's own tools is declared whole in a file of `builtin`. `catalogue` says which are
offered, `reading` hands mail over in `pages`, and `toolbox` joins them.
"""

from node.agents.tools.catalogue import Tool
from node.agents.tools.reading import Answer
from node.agents.tools.source import Source
from node.agents.tools.toolbox import Toolbox

__all__ = ["Answer", "Source", "Tool", "Toolbox"]
