from jaxdrop.cli import command

if __name__ == "__main__":
    command()
